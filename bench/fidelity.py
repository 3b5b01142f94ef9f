"""Runs a scaled-down log on a real Slurm and through `replay`, and prints the replay's errors.

Usage, as root: cargo build --release && EBBTIDE_TEST_DATA=DIR python3 bench/fidelity.py [--first N] [--keep DIR]

It needs Debian's slurm-wlm, slurmdbd, mariadb-server, munge and iproute2, and about half an hour. Slurm gets eight
nodes of four cores, in a network namespace that has only loopback. It has multifactor priority, Fair Tree, limits
and a reservation. Exits with 1 if a budget is missed.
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
from datetime import datetime
from pathlib import Path

from timing import HEADER, ROOT, data_directory, isolate, row

JOBS, NODES, CORES, LOGGED_CORES = 200, 8, 4, 100
SUBMITTING_SECONDS = 900
# Slurm counts in whole seconds, so a shorter job would be mostly rounding.
SHORTEST_RUN = 5
# The default watts, which the nodes of a slurm.conf get.
BUSY_WATTS, IDLE_WATTS = 450, 150
CLUSTER = f"name = 'rig'\n[[nodes]]\nnames = 'n[1-{NODES}]'\nresources = {{ cpu = {CORES} }}\n"
WAIT_BUDGET_PERCENT, BUDGET_PERCENT = 7, 2
# Time runs a few hundred times faster than at the site, so Slurm's clocks are as fast as they can be set.
SLURM_SETTINGS = """PriorityType=priority/multifactor
PriorityWeightAge=2000
PriorityWeightFairshare=4000
PriorityWeightJobSize=1000
PriorityWeightQOS=2000
PriorityMaxAge=10
PriorityDecayHalfLife=10
PriorityCalcPeriod=1
AccountingStorageEnforce=associations,limits,qos
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1,bf_resolution=1"""
# Every Debian system has these users.
ACCOUNT_OF = {"daemon": "physics", "bin": "physics", "sys": "optics", "games": "optics", "man": "bio", "lp": "bio"}
ACCOUNTING = (
    "modify qos normal set MaxJobsPerUser=3",
    "add qos high Priority=10 MaxJobsPerUser=1",
    "add account science Fairshare=3",
    "add account physics Parent=science Fairshare=2",
    "add account optics Parent=science Fairshare=1",
    "add account bio Fairshare=1 GrpJobs=4",
    *(f"add user {user} Account={account} QOS=normal,high DefaultQOS=normal" for user, account in ACCOUNT_OF.items()),
)
RESERVATION = "ReservationName=repairs StartTime=now+8minutes Duration=2 Nodes=n[7-8] Users=root"
FIELDS = "JobID,Submit,Start,End,ElapsedRaw,TimelimitRaw,NCPUS,NNodes,State,NodeList,User,Account,QOS,Partition"
EXPORTS = {
    "sacct.txt": f"sacct --allusers --allocations --parsable2 --starttime=now-1day --format={FIELDS}",
    "qos.txt": "sacctmgr --parsable2 show qos",
    "reservations.txt": "sacctmgr --parsable2 show reservation start=now-1day format=Name,Start,End,NodeName",
}


@dataclass(frozen=True)
class Job:
    submit: int
    run: int
    limit_minutes: int
    cores: int
    nodes: int
    user: str
    qos: str


@dataclass(frozen=True)
class Result:
    mean_wait: float
    makespan: float
    kwh: float
    work_kwh: float


def scaled_jobs(first: int) -> list[Job]:
    with gzip.open(data_directory() / "traces/KTH-SP2.swf.gz", "rt") as log:
        rows = [line.split() for line in log if line.strip() and not line.startswith(";")]
    logged = [[int(fields[at]) for at in (1, 3, 4, 8, 11)] for fields in rows[first:]]
    logged = [job for job in logged if min(job) > 0][:JOBS]
    scale = SUBMITTING_SECONDS / (logged[-1][0] - logged[0][0])
    jobs = []
    for number, (submit, run, size, limit, user) in enumerate(logged):
        seconds, cores = max(SHORTEST_RUN, round(run * scale)), math.ceil(size * NODES * CORES / LOGGED_CORES)
        nodes = math.ceil(cores / CORES)
        minutes = math.ceil(max(limit * scale, seconds + 2) / 60)
        owner = list(ACCOUNT_OF)[user % len(ACCOUNT_OF)], "high" if number % 8 == 0 else "normal"
        jobs.append(Job(round((submit - logged[0][0]) * scale), seconds, minutes, cores - cores % nodes, nodes, *owner))
    return jobs


def run_on_slurm(jobs: list[Job], directory: Path) -> None:
    """Leaves the exports in the directory, with the accounts in dump.cfg."""
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "TZ": "UTC", "SLURM_CONF": f"{directory}/etc/slurm.conf"}

    def run(*command: str) -> str:
        return subprocess.check_output(command, cwd=directory, env=environment, text=True)

    try:
        settings = (f"NODES={NODES}", f"CPUS={CORES}", f"EXTRA={SLURM_SETTINGS}")
        run("env", *settings, str(ROOT / "rigs/slurm/up.sh"), str(directory))
        for change in ACCOUNTING:
            run("sacctmgr", "--immediate", *change.split())
        run("scontrol", "create", "reservation", *RESERVATION.split())
        begun = math.ceil(time.time())
        for job in jobs:
            time.sleep(max(0, begun + job.submit - time.time()))
            user = ("setpriv", f"--reuid={job.user}", "--regid=nogroup", "--clear-groups")
            size = (f"--nodes={job.nodes}", f"--ntasks-per-node={job.cores // job.nodes}")
            terms = (f"--time={job.limit_minutes}", f"--qos={job.qos}")
            run(*user, "sbatch", *size, *terms, "--output=/dev/null", f"--wrap=sleep {job.run}")
        sacct = EXPORTS["sacct.txt"].split()
        while run("squeue", "--noheader") or any(word in run(*sacct) for word in ("PENDING", "RUNNING")):
            time.sleep(5)
        run("sacctmgr", "dump", "demo", "file=dump.cfg")
        for name, command in EXPORTS.items():
            (directory / name).write_text(run(*command.split()))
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


def replay(directory: Path, *options: str) -> Result:
    command = (str(ROOT / "target/release/ebbtide"), "replay", "sacct.txt", "--policy=always-on", "--json", *options)
    run = json.loads(subprocess.check_output(command, cwd=directory))["runs"][0]
    assert run["completed"] == JOBS
    return Result(run["mean_wait_s"], run["makespan_s"], run["energy_kwh"], run["energy_kwh_by_use"]["work"])


def compare(jobs: list[Job], directory: Path) -> bool:
    if not (directory / "sacct.txt").exists():
        run_on_slurm(jobs, directory)
    real = what_ran((directory / "sacct.txt").read_text())
    print(f"Slurm: mean wait {real.mean_wait:.1f} s, makespan {real.makespan} s, {real.kwh:.4f} kWh\n")
    print("| Replay | Mean wait | Makespan | Energy | Energy above idle |\n|---|---|---|---|---|")
    (directory / "cluster.toml").write_text(CLUSTER)
    rules = (f"--sacctmgr={name}" for name in ("dump.cfg", "qos.txt", "reservations.txt"))
    by_rules = replay(directory, "--cluster=cluster.toml", "--slurm-conf=etc/slurm.conf", *rules)
    cases = {
        "By the site's rules": by_rules,
        "Fitted to the log": replay(directory, "--cluster=cluster.toml"),
        "Textbook EASY": replay(directory, "--cluster=cluster.toml", "--backfill=easy"),
    }
    for name, result in cases.items():
        errors = (f"{value / vars(real)[key] - 1:+.1%}" for key, value in vars(result).items())
        print(f"| {name} | {' | '.join(errors)} |")
    print(f"\n{HEADER}")
    figures = (
        ("mean wait", by_rules.mean_wait, real.mean_wait, WAIT_BUDGET_PERCENT),
        ("makespan", by_rules.makespan, real.makespan, BUDGET_PERCENT),
        ("energy", by_rules.kwh, real.kwh, BUDGET_PERCENT),
    )
    return all(
        [
            row(f"Error in {name}, %", f"{own:.4g} / {true:.4g}", 100 * abs(own / true - 1), budget)
            for name, own, true, budget in figures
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
