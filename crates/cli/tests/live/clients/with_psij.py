from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig

config = SlurmExecutorConfig(queue_polling_interval=1, initial_queue_polling_delay=1)
executor = JobExecutor.get_instance("slurm", config=config)


def submit(line, **settings):
    job = Job(JobSpec(executable="/bin/sh", arguments=["-c", line], **settings))
    executor.submit(job)
    return job


out = Path("nodes").absolute()
wide = submit(
    "echo $SLURMD_NODENAME",
    launcher="srun",
    stdout_path=out,
    resources=ResourceSpecV1(node_count=2, processes_per_node=1),
)
print(wide.wait().state, *sorted(out.read_text().split()))
failed = submit("exit 3").wait()
print(failed.state, failed.exit_code)
long = submit("sleep 600")
long.wait(target_states=[JobState.ACTIVE])
long.cancel()
print(long.wait().state)
