import os

from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    cluster = SLURMCluster(
        cores=1,
        memory="1GB",
        walltime="00:05:00",
        log_directory="logs",
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2, timeout=100)
        total = client.submit(sum, client.map(lambda number: number * number, range(100))).result()
        jobs = set(client.run(lambda: os.environ["SLURM_JOB_ID"]).values())
    print(total, "on", len(jobs), "jobs")
