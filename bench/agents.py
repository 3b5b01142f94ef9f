"""Trains agents with the default settings, and prints the median of three seeds beside the baselines.

Usage: cargo build --release --features learn && EBBTIDE_TEST_DATA=DIR python3 bench/agents.py

It takes about half an hour of CPU. Exits with 1 if a budget is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from timing import HEADER, ROOT, Command, data_directory, measure, row

SEEDS = (0, 1, 2)
MOST_SECONDS = 600

Run = dict[str, Any]


@dataclass(frozen=True)
class Trained:
    seconds: float
    evaluation: dict[str, Any]


def train(binary: Path, arguments: Command) -> list[Trained]:
    def one(seed: int) -> Trained:
        with tempfile.TemporaryDirectory() as out:
            usage = measure((str(binary), "train", *arguments, "--seed", str(seed), "--out", out))
            evaluated = subprocess.run((binary, "evaluate", out, "--json"), capture_output=True, check=True)
            return Trained(usage.seconds, json.loads(evaluated.stdout))

    with ThreadPoolExecutor() as pool:
        return list(pool.map(one, SEEDS))


def medians(agents: list[Trained], part: str, of: Callable[[Run], float]) -> dict[str, float]:
    """For each policy. The baselines are the same for every seed."""
    by_policy = zip(*(agent.evaluation[part] for agent in agents), strict=True)
    return {runs[0]["policy"]: median(map(of, runs)) for runs in by_policy}


def compare(name: str, figures: dict[str, float], budget: float = float("inf")) -> bool:
    baselines = ", ".join(f"{policy} {value:.5g}" for policy, value in figures.items())
    return row(name, baselines, figures["agent"], budget)


def in_time(name: str, agents: list[Trained]) -> bool:
    return row(f"{name}: seconds to train", "the slowest seed", max(own.seconds for own in agents), MOST_SECONDS)


def placement(binary: Path, jobs: Path, most_cost: float, longest_wait: float) -> list[bool]:
    agents = train(binary, ("placement", "--jobs", str(jobs)))
    return [
        compare(f"{jobs.name}: cost", medians(agents, "runs", lambda run: run["cost"]), most_cost),
        compare(f"{jobs.name}: wait, s", medians(agents, "runs", lambda run: run["mean_wait_s"]), longest_wait),
        compare("Shuffled: cost", medians(agents, "shuffles", lambda run: run["cost"])),
        compare("Shuffled: wait, s", medians(agents, "shuffles", lambda run: run["mean_wait_s"])),
        in_time(jobs.name, agents),
    ]


def hourly(binary: Path, name: str, *arguments: str) -> list[bool]:
    agents = train(binary, ("hourly", *arguments))
    costs = medians(agents, "runs", lambda run: 1000 * run["cost"] / run["finished_core_hours"])
    work = medians(agents, "runs", lambda run: run["finished_core_hours"])
    unfinished = {policy: round(100 * (1 - own / work["idle-off"]), 6) for policy, own in work.items()}
    return [
        compare(f"{name}: cost of 1,000 core-hours", costs, costs["idle-off"]),
        compare(f"{name}: work left, per cent of idle-off's", unfinished, 0),
        compare(f"{name}: wait, h", medians(agents, "runs", lambda run: run["wait_sum"] / run["launched"])),
        in_time(name, agents),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "ebbtide")
    binary, data = parser.parse_args().binary, data_directory()
    prices = ("--prices", str(data / "prices" / "germany-2023.csv"))
    print(HEADER)
    met = [
        *placement(binary, data / "placement" / "jobs.csv", 0.62, 60),
        *placement(binary, data / "placement" / "jobs_burst.csv", 1.15, 267),
        *hourly(binary, "GPU log", *prices, "--jobs", str(data / "sacct" / "gpu-partition-fixed-width.log")),
        *hourly(binary, "Made-up jobs", *prices),
    ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
