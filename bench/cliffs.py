"""Times replays of made-up logs as they grow or gain a feature, and checks each ratio against its budget.

Usage: cargo build --release && python3 bench/cliffs.py [--only WORD]

Ten times the jobs, shapes, queues, partitions or delay may cost 12 times the CPU time, and a feature 5 times that of
the plain replay. Each case runs on a cluster that is 70% used, and on one that is asked for 130%. Exits with 1 if a
budget is missed.
"""

import argparse
import functools
import math
import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from timing import HEADER, ROOT, Command, measure, row

NODES, CORES, BUSY_WATTS = 200, 64, 450
START = datetime(2023, 1, 2)
LIMIT_MINUTES = (60, 240, 720, 1440)
GROWTH_BUDGET, FEATURE_BUDGET = 12, 5


@dataclass(frozen=True)
class Site:
    load: float
    jobs: int = 20_000
    shapes: int = 20
    queues: int = 0
    partitions: int = 1
    backfill: str = "easy"
    has_cap: bool = False
    # With any, the planner runs.
    delay_hours: int = 0


def shape(index: int) -> tuple[int, int, int]:
    """Nodes, cores and MB. Most jobs share a node, and no two shapes ask for the same memory."""
    nodes = (1, 1, 1, 1, 1, 1, 2, 2, 4, 8)[index % 10]
    cores = CORES if nodes > 1 else 4 << (index // 10 + index) % 5
    return nodes, nodes * cores, nodes * (1000 + 7 * index)


def log_of(site: Site) -> str:
    chance = random.Random(1)
    runs = [min(86_000, 1 + int(chance.lognormvariate(8, 1.3))) for _ in range(site.jobs)]
    shapes = [shape(int(chance.random() * site.shapes)) for _ in runs]
    span = sum(run * cores for run, (_, cores, _) in zip(runs, shapes, strict=True)) / (NODES * CORES * site.load)
    submissions = sorted(START + timedelta(seconds=int(chance.random() * span)) for _ in runs)
    lines = ["JobID|User|Account|Partition|Submit|Start|End|TimelimitRaw|NCPUS|NNodes|AllocTRES|State"]
    for number, (submit, run, (nodes, cores, memory)) in enumerate(zip(submissions, runs, shapes, strict=True), 1):
        owner = f"u{chance.randrange(50)}|a{int(chance.random() * site.queues)}|p{number % site.partitions}"
        times = "|".join(time.isoformat() for time in (submit, submit, submit + timedelta(seconds=run)))
        limit = next(minutes for minutes in LIMIT_MINUTES if 60 * minutes >= run)
        size = f"{cores}|{nodes}|cpu={cores},mem={memory}M,node={nodes}"
        lines.append(f"{number}|{owner}|{times}|{limit}|{size}|COMPLETED")
    return "\n".join(lines) + "\n"


def cluster_of(site: Site) -> str:
    text = f'name = "made-up"\ntimezone = "UTC"\n[[nodes]]\nnames = "n[1-{NODES}]"\ndraw = "linear"\n'
    text += f'resources = {{ cpu = {CORES}, memory = "256GiB" }}\n'
    size = NODES // site.partitions
    for index in range(site.partitions):
        text += f'[[partitions]]\nname = "p{index}"\nnodes = "n[{index * size + 1}-{index * size + size}]"\n'
    for index in range(site.queues):
        quota = NODES * CORES // site.queues
        text += f'[[queues]]\nname = "q{index}"\naccounts = ["a{index}"]\nquota = {{ cpu = {quota} }}\n'
    if site.has_cap:
        text += f"[power]\ncap_kw = {0.8 * NODES * BUSY_WATTS / 1000}\n"
    return text


def prices() -> str:
    hours = range(-24, 24 * 365)
    return "".join(f"{START + timedelta(hours=hour)}Z,{100 + 50 * math.sin(hour / 3.82):.1f}\n" for hour in hours)


def command_for(site: Site, binary: Path, scratch: Path) -> Command:
    log, cluster = scratch / "log.txt", scratch / "cluster.toml"
    log.write_text(log_of(site))
    cluster.write_text(cluster_of(site))
    policy: Command = ("--policy", "power-down")
    if site.delay_hours:
        (scratch / "prices.csv").write_text(prices())
        policy = ("--policy", "planner", "--prices", str(scratch / "prices.csv"), f"--max-delay={site.delay_hours}h")
    return (str(binary), "replay", str(log), "--cluster", str(cluster), "--backfill", site.backfill, *policy, "--json")


def cases(plain: Site) -> Iterator[tuple[str, Site, Site, int]]:
    varied = replace(plain, shapes=10_000)
    tenfold = {
        "jobs": (plain, replace(plain, jobs=10 * plain.jobs)),
        "jobs, of 10,000 shapes": (replace(varied, jobs=4000), replace(varied, jobs=40_000)),
        "shapes": (replace(plain, shapes=1000), varied),
        "queues": (replace(plain, queues=5), replace(plain, queues=50)),
        "partitions": (replace(plain, partitions=2), replace(plain, partitions=20)),
        "delay": (replace(plain, delay_hours=12), replace(plain, delay_hours=120)),
    }
    for name, (small, large) in tenfold.items():
        yield f"10 times the {name}", large, small, GROWTH_BUDGET
    features = {
        "10,000 shapes": varied,
        "5 queues": replace(plain, queues=5),
        "20 partitions": replace(plain, partitions=20),
        "A power cap": replace(plain, has_cap=True),
        "Conservative backfill": replace(plain, backfill="conservative"),
    }
    for name, site in features.items():
        yield name, site, plain, FEATURE_BUDGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "ebbtide")
    parser.add_argument("--only", default="", help="the cases whose names have this in them")
    arguments = parser.parse_args()

    @functools.cache
    def seconds(site: Site) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            command = command_for(site, arguments.binary, Path(scratch))
            first = measure(command).seconds
            # A short run is noisy, and a busy machine only ever adds time.
            return min([first, *(measure(command).seconds for _ in range(2 if first < 2 else 0))])

    print(HEADER)
    met = []
    for load in (0.7, 1.3):
        for name, site, against, budget in cases(Site(load)):
            if arguments.only in name:
                own, other = seconds(site), seconds(against)
                met.append(row(f"{name}, at {load:.0%}", f"{own:.2f} s / {other:.2f} s", own / other, budget))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
