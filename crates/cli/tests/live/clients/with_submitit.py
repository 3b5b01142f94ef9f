import os
import time

import submitit


class Resumable:
    """Runs past its limit unless it has been checkpointed."""

    def __init__(self):
        self.was_saved = False

    def __call__(self):
        if not self.was_saved:
            time.sleep(600)
        return f"resumed in run {os.environ['SLURM_RESTART_COUNT']}"

    def checkpoint(self):
        self.was_saved = True
        return submitit.helpers.DelayedSubmission(self)


executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
# submitit takes a signal for a timeout only near the limit, less this delay.
executor.update_parameters(name="resume", timeout_min=1, slurm_signal_delay_s=45, mem_gb=1)
resumable = executor.submit(Resumable())
executor.update_parameters(name="squares", timeout_min=5, slurm_array_parallelism=2, gpus_per_node=1)
print([job.result() for job in executor.map_array(lambda number: number * number, range(5))])
print(resumable.result())
