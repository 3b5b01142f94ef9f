"""Runs a scaled-down log on a real Slurm and through `replay`, and prints the replay's errors.

Usage, as root: cargo build --release && EBBTIDE_TEST_DATA=DIR python3 bench/fidelity.py [--first N] [--keep DIR]

It needs Debian's slurm-wlm, slurmdbd, mariadb-server, munge and iproute2, and about twenty minutes. Slurm gets eight
nodes of four cores, in a network namespace that has only loopback. Exits with 1 if a budget is missed.
"""

import argparse
import gzip
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from timing import HEADER, ROOT, data_directory, isolate, row

JOBS, NODES, CORES, LOGGED_CORES = 200, 8, 4, 100
SUBMITTING_SECONDS = 900
# Slurm counts in whole seconds, so a shorter job would be mostly rounding.
SHORTEST_RUN = 5
BUSY_WATTS, IDLE_WATTS = 450, 150
BUDGET_PERCENT = 2
CLUSTER = f"""name = 'rig'
[[nodes]]
names = 'n[1-{NODES}]'
resources = {{ cpu = {CORES} }}
watts = {{ busy = {BUSY_WATTS}, idle = {IDLE_WATTS} }}
"""
# Time runs a few hundred times faster than at the site, so Slurm's clocks are as fast as they can be set.
SLURM_TUNING = """PriorityType=priority/basic
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1,bf_resolution=1"""
FIELDS = "JobID,Submit,Start,End,ElapsedRaw,TimelimitRaw,NCPUS,NNodes,State,NodeList"


@dataclass(frozen=True)
class Job:
    submit: int
    run: int
    limit_minutes: int
    cores: int
    nodes: int


@dataclass(frozen=True)
class Result:
    mean_wait: float
    makespan: float
    kwh: float
    work_kwh: float


def scaled_jobs(first: int) -> list[Job]:
    with gzip.open(data_directory() / "traces/KTH-SP2.swf.gz", "rt") as log:
        rows = [line.split() for line in log if line.strip() and not line.startswith(";")]
    logged = [[int(fields[at]) for at in (1, 3, 4, 8)] for fields in rows[first:]]
    logged = [job for job in logged if min(job) > 0][:JOBS]
    scale = SUBMITTING_SECONDS / (logged[-1][0] - logged[0][0])
    jobs = []
    for submit, run, size, limit in logged:
        seconds, cores = max(SHORTEST_RUN, round(run * scale)), math.ceil(size * NODES * CORES / LOGGED_CORES)
        nodes = math.ceil(cores / CORES)
        minutes = math.ceil(max(limit * scale, seconds + 2) / 60)
        jobs.append(Job(round((submit - logged[0][0]) * scale), seconds, minutes, cores - cores % nodes, nodes))
    return jobs


def run_on_slurm(jobs: list[Job], directory: Path) -> str:
    """Returns what sacct then says."""
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "TZ": "UTC", "SLURM_CONF": f"{directory}/etc/slurm.conf"}

    def run(*command: str) -> str:
        return subprocess.check_output(command, cwd=directory, env=environment, text=True)

    try:
        settings = (f"NODES={NODES}", f"CPUS={CORES}", f"EXTRA={SLURM_TUNING}")
        run("env", *settings, str(ROOT / "rigs/slurm/up.sh"), str(directory))
        begun = math.ceil(time.time())
        for job in jobs:
            time.sleep(max(0, begun + job.submit - time.time()))
            size = (f"--nodes={job.nodes}", f"--ntasks-per-node={job.cores // job.nodes}")
            run("sbatch", *size, f"--time={job.limit_minutes}", "--output=/dev/null", f"--wrap=sleep {job.run}")
        sacct = ("sacct", "--allusers", "--allocations", "--parsable2", "--starttime=now-1day", f"--format={FIELDS}")
        while run("squeue", "--noheader") or any(word in run(*sacct) for word in ("PENDING", "RUNNING")):
            time.sleep(5)
        return run(*sacct)
    finally:
        subprocess.run((ROOT / "rigs/slurm/down.sh", directory), check=False)


def node_numbers(hostlist: str) -> list[int]:
    ranges = [[int(end) for end in part.split("-")] for part in hostlist.strip("n[]").split(",")]
    return [number for ends in ranges for number in range(ends[0], ends[-1] + 1)]


def what_ran(export: str) -> Result:
    """Works out the energy by itself, second by second, so that it shares no code with the replay."""
    rows = [line.split("|") for line in export.splitlines()[1:]]
    assert [fields[8] for fields in rows] == ["COMPLETED"] * JOBS, "some jobs did not complete"
    times = [[int(datetime.fromisoformat(f"{text}Z").timestamp()) for text in fields[1:4]] for fields in rows]
    busy = {
        (node, second)
        for fields, (_, start, end) in zip(rows, times, strict=True)
        for node in node_numbers(fields[9])
        for second in range(start, end)
    }
    makespan = max(end for _, _, end in times) - min(submit for submit, _, _ in times)
    work_kwh = len(busy) * (BUSY_WATTS - IDLE_WATTS) / 3.6e6
    mean_wait = statistics.mean(start - submit for submit, start, _ in times)
    return Result(mean_wait, makespan, work_kwh + NODES * makespan * IDLE_WATTS / 3.6e6, work_kwh)


def as_export(jobs: list[Job]) -> str:
    lines = ["JobID|Submit|ElapsedRaw|TimelimitRaw|NCPUS|NNodes|State"]
    for number, job in enumerate(jobs, 1):
        submit = datetime.fromtimestamp(1_700_000_000 + job.submit, UTC).strftime("%Y-%m-%dT%H:%M:%S")
        lines.append(f"{number}|{submit}|{job.run}|{job.limit_minutes}|{job.cores}|{job.nodes}|COMPLETED")
    return "\n".join(lines) + "\n"


def replay(log: Path, *options: str) -> Result:
    cluster = log.with_name("cluster.toml")
    cluster.write_text(CLUSTER)
    command = (ROOT / "target/release/ebbtide", "replay", log, "--cluster", cluster, "--policy=always-on", "--json")
    run = json.loads(subprocess.check_output((*command, *options)))["runs"][0]
    assert run["completed"] == JOBS
    return Result(run["mean_wait_s"], run["makespan_s"], run["energy_kwh"], run["energy_kwh_by_use"]["work"])


def compare(jobs: list[Job], directory: Path) -> bool:
    planned, export = directory / "planned.txt", directory / "sacct.txt"
    planned.write_text(as_export(jobs))
    if not export.exists():
        export.write_text(run_on_slurm(jobs, directory))
    real, predicted = what_ran(export.read_text()), replay(planned)
    print(f"Slurm: mean wait {real.mean_wait:.1f} s, makespan {real.makespan} s, {real.kwh:.4f} kWh\n")
    print("| Replay | Mean wait | Makespan | Energy | Energy above idle |\n|---|---|---|---|---|")
    cases = {
        "The log, with the defaults": predicted,
        "The log, `--backfill conservative`": replay(planned, "--backfill=conservative"),
        "`sacct`'s export, with the defaults": replay(export),
        "`sacct`'s export, `--backfill conservative`": replay(export, "--backfill=conservative"),
    }
    for name, result in cases.items():
        errors = (f"{value / vars(real)[key] - 1:+.1%}" for key, value in vars(result).items())
        print(f"| {name} | {' | '.join(errors)} |")
    print(f"\n{HEADER}")
    figures = (("makespan", predicted.makespan, real.makespan), ("energy", predicted.kwh, real.kwh))
    return all(
        [
            row(f"Error in {name}, %", f"{own:.4g} / {true:.4g}", 100 * abs(own / true - 1), BUDGET_PERCENT)
            for name, own, true in figures
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=5000, help="how many of the log's jobs to pass over")
    parser.add_argument("--keep", type=Path, help="keep Slurm's run in this directory, or use the one that is there")
    arguments = parser.parse_args()
    isolate()
    with tempfile.TemporaryDirectory() as scratch:
        directory = (arguments.keep or Path(scratch)).resolve()
        directory.mkdir(exist_ok=True)
        sys.exit(0 if compare(scaled_jobs(arguments.first), directory) else 1)


if __name__ == "__main__":
    main()
