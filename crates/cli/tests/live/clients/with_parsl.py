import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def square(number):
    import os

    return number * number, os.environ["SLURM_JOB_ID"]


provider = SlurmProvider("all", nodes_per_block=2, max_blocks=1, launcher=SrunLauncher())
executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
    results = [task.result() for task in [square(number) for number in range(4)]]
print([value for value, _ in results], "in job", results[0][1])
