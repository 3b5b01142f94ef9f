"""Tests whether a replay that is fitted to a log predicts what the planner would do at that site.

Usage: cargo build --release && EBBTIDE_TEST_DATA=DIR python3 bench/prediction.py [--seed N]

Each made-up site runs a real log's jobs under priorities, limits and outages that are drawn at random. Replaying by
those rules gives its export, and the true effect of the planner. A second replay then predicts
that effect from the export and the cluster's size alone. Exits with 1 if a budget is missed.

A queue is chaotic, so the truth is the mean of three runs whose boots differ by a second or two.
"""

import argparse
import csv
import gzip
import json
import random
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from timing import HEADER, ROOT, data_directory, row

DAY = 86_400
ORIGIN = int(datetime(2023, 3, 6, tzinfo=UTC).timestamp())
LOG_DAYS, WARM_UP_DAYS, ACCOUNTS = 140, 7, 6
BOOT_SECONDS = (298, 302, 300)
SAVING_BUDGET_POINTS, WAIT_BUDGET_PERCENT = 1, 25
# The file, its number of nodes, and the days that are passed over.
LOGS = {
    "KTH": ("traces/KTH-SP2.swf.gz", 100, 70),
    "CTC": ("traces/CTC-SP2-1996-3.1-cln.swf.gz", 338, 70),
    "Theta": ("modern/theta-2023.txt.gz", 4392, 14),
}
# The weights of age, fair share and size, and whether users or accounts are limited.
KINDS = {
    "fair share, limits on users": ((1000, 10000, 0), "users"),
    "size, limits on accounts": ((3000, 1000, 5000), "accounts"),
    "age, no limits": ((10000, 1000, 1000), None),
}


@dataclass(frozen=True)
class Job:
    submit: int
    run: int
    limit_minutes: int
    nodes: int
    user: int


@dataclass(frozen=True)
class Effect:
    percent: float
    wait_hours: float


def logged_jobs(name: str) -> list[Job]:
    file, nodes, passed_over = LOGS[name]
    with gzip.open(data_directory() / file, "rt") as log:
        if file.endswith(".swf.gz"):
            lines = (line.split() for line in log if line.strip() and not line.startswith(";"))
            rows = [[int(float(fields[at])) for at in (1, 3, 8, 4, 11)] for fields in lines]
        else:
            rows = [
                [
                    int(datetime.fromisoformat(f"{job['Submit']}Z").timestamp()),
                    int(job["ElapsedRaw"]),
                    int(job["TimelimitRaw"]) * 60,
                    int(job["NNodes"]),
                    int(job["User"][1:]) + 1,
                ]
                for job in csv.DictReader(log, delimiter="|")
            ]
    start = statistics.quantiles((fields[0] for fields in rows), n=1000)[0] // DAY * DAY + passed_over * DAY
    return [
        Job(int(ORIGIN + submit - start), run, max(limit, run + 59) // 60, size, user)
        for submit, run, limit, size, user in sorted(rows)
        if start <= submit < start + LOG_DAYS * DAY and min(run, size, user) > 0 and size <= nodes
    ]


def spelled(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def write_log(path: Path, jobs: list[Job], starts: list[int] | None = None) -> None:
    lines = ["JobID|User|Account|Submit|ElapsedRaw|TimelimitRaw|NNodes|NCPUS" + ("|Start" if starts else "")]
    for number, job in enumerate(jobs):
        owner = f"u{job.user}|a{job.user % ACCOUNTS}"
        line = f"{number}|{owner}|{spelled(job.submit)}|{job.run}|{job.limit_minutes}|{job.nodes}|{job.nodes}"
        lines.append(line + (f"|{spelled(starts[number])}" if starts else ""))
    path.write_text("\n".join(lines) + "\n")


def write_rules(directory: Path, jobs: list[Job], nodes: int, kind: str, chance: random.Random) -> None:
    (age, fair_share, size), limited = KINDS[kind]
    (directory / "slurm.conf").write_text(
        f"ClusterName=site\nNodeName=n[1-{nodes}] CPUs=1\nPartitionName=all Nodes=ALL Default=YES\n"
        "PriorityType=priority/multifactor\n"
        f"PriorityWeightAge={age}\nPriorityWeightFairshare={fair_share}\nPriorityWeightJobSize={size}\n"
    )
    lines = ["Cluster - 'site':Fairshare=1", "Parent - 'root'"]
    for account in range(ACCOUNTS):
        limit = f":GrpTRES=node={round(nodes * chance.uniform(0.5, 0.8))}" if limited == "accounts" else ""
        lines.append(f"Account - 'a{account}':Fairshare={chance.randint(1, 5)}{limit}")
    most_jobs = f":MaxJobs={chance.randint(4, 8) * max(1, len(jobs) // 15_000)}" if limited == "users" else ""
    for user in sorted({job.user for job in jobs}):
        lines += (f"Parent - 'a{user % ACCOUNTS}'", f"User - 'u{user}':DefaultAccount='a{user % ACCOUNTS}'{most_jobs}")
    (directory / "dump.cfg").write_text("\n".join(lines) + "\n")

    lines = ["Name|TimeStart|TimeEnd|NodeName"]
    for number in range(LOG_DAYS // 20):
        start = ORIGIN + (number * 20 + chance.uniform(0, 15)) * DAY
        is_whole = number % 2 == 0
        hours = chance.uniform(4, 12) if is_whole else chance.uniform(24, 96)
        down = nodes if is_whole else round(nodes * chance.uniform(0.05, 0.2))
        lines.append(f"r{number}|{spelled(start)}|{spelled(start + hours * 3600)}|n[{nodes - down + 1}-{nodes}]")
    (directory / "reservations.txt").write_text("\n".join(lines) + "\n")


def effect(directory: Path, *options: str) -> Effect:
    prices = data_directory() / "prices/smard-2023-2024-hourly.csv.gz"
    period = (f"--from={spelled(ORIGIN + WARM_UP_DAYS * DAY)}", f"--to={spelled(ORIGIN + LOG_DAYS * DAY)}")
    command = (str(ROOT / "target/release/ebbtide"), "replay", *options, "--cluster=cluster.toml", *period)
    output = subprocess.check_output((*command, f"--prices={prices}", "--json"), cwd=directory)
    shift = next(saving for saving in json.loads(output)["savings"] if saving["lever"] == "shift")
    return Effect(100 * shift["cost_share"], shift["mean_added_wait_s"] / 3600)


def make_site(directory: Path, log: str, kind: str, seed: int) -> None:
    """Leaves the site's export in the directory, with the true effects."""
    jobs, nodes = logged_jobs(log), LOGS[log][1]
    directory.mkdir(parents=True, exist_ok=True)
    write_log(directory / "submitted.txt", jobs)
    write_rules(directory, jobs, nodes, kind, random.Random(f"{seed} {log} {kind}"))
    rules = ("--slurm-conf=slurm.conf", "--sacctmgr=dump.cfg", "--sacctmgr=reservations.txt")
    truths = []
    for boot in BOOT_SECONDS:
        cluster = f"name = 'site'\n[[nodes]]\nnames = 'n[1-{nodes}]'\nresources = {{ cpu = 1 }}\nboot = '{boot}s'\n"
        (directory / "cluster.toml").write_text(cluster)
        truths.append(vars(effect(directory, "submitted.txt", *rules, "--jobs-csv=jobs.csv")))
    with (directory / "jobs.csv").open() as file:
        runs = [run for run in csv.DictReader(file) if run["policy"] == "always-on"]
    starts = {int(run["job"]): int(float(run["start"])) for run in runs}
    write_log(directory / "export.txt", jobs, [starts[number] for number in range(len(jobs))])
    (directory / "truths.json").write_text(json.dumps(truths))


def trial(directory: Path, log: str, kind: str, seed: int) -> tuple[list[Effect], Effect]:
    """The true effects, and the predicted one."""
    if not (directory / "truths.json").exists():
        make_site(directory, log, kind, seed)
    truths = json.loads((directory / "truths.json").read_text())
    return [Effect(**own) for own in truths], effect(directory, "export.txt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1, help="draws other limits, shares and outages")
    parser.add_argument("--keep", type=Path, help="keep the sites in this directory, or use those that are there")
    arguments = parser.parse_args()
    sites = [(log, kind) for log in LOGS for kind in KINDS]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as threads:
        directory = arguments.keep or Path(scratch)
        trials = [
            threads.submit(trial, directory / f"{arguments.seed}-{number}", *site, arguments.seed)
            for number, site in enumerate(sites)
        ]
        results = [own.result() for own in trials]

    print(HEADER)
    met = []
    for site, (truths, own) in zip(sites, results, strict=True):
        name = ": ".join(site)
        true = statistics.mean(truth.percent for truth in truths)
        figures = f"{own.percent:.2f}% / {true:.2f}%"
        met.append(row(f"{name}; saving, points", figures, abs(own.percent - true), SAVING_BUDGET_POINTS))
        waits = [truth.wait_hours for truth in truths]
        true = statistics.mean(waits)
        figures = f"{own.wait_hours:.2f} h / {true:.2f} h ({min(waits):.2f} to {max(waits):.2f})"
        met.append(row(f"{name}; added wait, %", figures, 100 * abs(own.wait_hours / true - 1), WAIT_BUDGET_PERCENT))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
