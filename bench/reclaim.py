"""Times `ebbtide schedule` on large snapshots, and checks each result and its budget.

Usage: cargo build --release && python3 bench/reclaim.py [--rounds N]

The peer, timed in the same run, is Python's parser doing nothing but read the same snapshot. Each
figure is the least over the rounds. Exits with 1 if a budget is missed.
"""

import argparse
import json
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timing import HEADER, ROOT, measure, row

Json = dict[str, Any]


@dataclass(frozen=True)
class Scene:
    snapshot: Json
    # How many tasks must start, and how many must be evicted for them.
    started: int
    evicted: int


@dataclass(frozen=True)
class Timing:
    process_seconds: float
    pass_milliseconds: float
    peer_seconds: float

    def __str__(self) -> str:
        return f"{self.process_seconds:.3f} s, {self.process_seconds / self.peer_seconds:.1f} times the peer"


def job(name: str, queue: str, resources: Json, **task: int | str) -> Json:
    return {"name": name, "queue": queue, "tasks": [{"resources": resources, **task}]}


def cluster(nodes: int, jobs: list[Json]) -> Json:
    capacity = {"cpu": 128, "memory": 1 << 20, "gpu": 8}
    return {
        "nodes": [{"name": f"n{node}", "resources": capacity} for node in range(nodes)],
        "queues": [{"name": "owner", "quota": {"gpu": 8 * nodes}}, {"name": "guest"}],
        "jobs": jobs,
    }


def borrowers(nodes: int) -> list[Json]:
    """Neighbours in age are on different nodes, so the youngest victims free no whole node between them."""
    return [job(f"old{index}", "guest", {"gpu": 1}, node=f"n{index % nodes}") for index in range(8 * nodes)]


def gang_reclaims(nodes: int) -> Scene:
    tasks = nodes // 10
    return Scene(cluster(nodes, [*borrowers(nodes), job("new", "owner", {"gpu": 8}, count=tasks)]), tasks, 8 * tasks)


def small_jobs_reclaim(count: int) -> Scene:
    claimants = [job(f"new{index}", "owner", {"gpu": 1}) for index in range(count)]
    return Scene(cluster(count // 8, borrowers(count // 8) + claimants), count, count)


def few_pods_join(nodes: int, running: int, new: int) -> Scene:
    def pod(index: int) -> Json:
        return {"cpu": 1 + index % 3, "memory": 1024 * (1 + index % 7), "gpu": int(index < 4 * nodes)}

    jobs = [job(f"old{index}", "guest", pod(index), node=f"n{index % nodes}") for index in range(running)]
    return Scene(cluster(nodes, jobs + [job(f"new{index}", "owner", pod(index)) for index in range(new)]), new, 0)


def time_scene(scene: Scene, binary: Path, rounds: int) -> Timing:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(scene.snapshot, file)
        file.flush()
        ours = (str(binary), "schedule", file.name, "--json", "--time")
        peer = (sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", file.name)
        pairs = [(measure(ours), measure(peer)) for _ in range(rounds)]
    jobs = json.JSONDecoder().raw_decode(pairs[0][0].output)[0]["jobs"]
    started = sum(outcome["running"] for name, outcome in jobs.items() if name.startswith("new"))
    evicted = sum(outcome["evicted"] for outcome in jobs.values())
    if (started, evicted) != (scene.started, scene.evicted):
        sys.exit(f"{started} tasks started and {evicted} were evicted, not {scene.started} and {scene.evicted}")
    return Timing(
        min(usage.seconds for usage, _ in pairs),
        min(float(re.findall(r"The pass took ([\d.]+) ms", usage.output)[0]) for usage, _ in pairs),
        min(usage.seconds for _, usage in pairs),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "ebbtide")
    arguments = parser.parse_args()
    scenes = (gang_reclaims(1000), gang_reclaims(10_000), small_jobs_reclaim(4000), few_pods_join(4000, 140_000, 6))
    gang, larger, small, pods = (time_scene(scene, arguments.binary, arguments.rounds) for scene in scenes)
    print(HEADER)
    met = [
        row("A gang reclaims on 1,000 nodes, seconds", str(gang), gang.process_seconds, 0.25),
        row("On 10,000 nodes / on 1,000", str(larger), larger.process_seconds / gang.process_seconds, 15),
        row("4,000 jobs reclaim from 4,000, seconds", str(small), small.process_seconds, 1),
        row("6 pods join 140,000, milliseconds of the pass", str(pods), pods.pass_milliseconds, 1),
    ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
