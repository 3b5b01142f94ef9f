"""Times whole ebbtide processes beside easy.py, and checks each ratio against its budget.

Usage: cargo build --release && EBBTIDE_TEST_DATA=DIR python3 bench/speed.py [--rounds N]

The two sides of a ratio take turns, and each is given its least CPU time (user plus system) over
the rounds, since a busy machine only ever adds time. Exits with 1 if a budget is missed.
"""

import argparse
import gzip
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from timing import HEADER, ROOT, Command, data_directory, measure, row

LOGS = {"KTH": "KTH-SP2", "CTC": "CTC-SP2-1996-3.1-cln", "Curie": "CEA-Curie-2011-2.1-cln"}
PROCESSORS = {"KTH": 100, "CTC": 338, "Curie": 93_312}
REPLAY_BUDGET = round(1 / 15, 3)
# A year of KTH may take 20 s of CPU on a machine where the peer takes 0.74 s.
PLANNER_BUDGET = 27
SUBMIT, ALLOCATED, REQUESTED = 1, 4, 7


@dataclass(frozen=True)
class Case:
    name: str
    measured: Command
    against: Command
    most_ratio: float
    # Whether both sides must give the same total wait, so that they are known to do the same job.
    same_waits: bool = False


def total_wait(output: str) -> int:
    if output.startswith("jobs="):
        return int(output.split("sum=")[1].split()[0])
    result, _ = json.JSONDecoder().raw_decode(output)
    return int(result["runs"][0]["total_wait_s"])


class Bench:
    def __init__(self, binary: Path, peer: Path, data: Path, scratch: Path) -> None:
        self.binary, self.peer, self.data, self.scratch = binary, peer, data, scratch

    def log(self, name: str) -> Path:
        return self.data / "traces" / f"{LOGS[name]}.swf.gz"

    def easy(self, name: str) -> Command:
        return (sys.executable, str(self.peer), str(self.log(name)), "easy")

    def replay(self, log: Path, *flags: str) -> Command:
        return (str(self.binary), "replay", str(log), "--json", "--backfill", "easy", *flags)

    def prices(self) -> Command:
        return ("--prices", str(self.data / "prices" / "germany-2023.csv"), "--start", "2023-01-02")

    def pool(self, nodes: int) -> Command:
        """The flags for one-core nodes that boot and sleep at once."""
        path = self.scratch / f"pool-{nodes}.toml"
        path.write_text(
            f'name = "pool"\ntimezone = "Europe/Berlin"\n[[nodes]]\nnames = "n[1-{nodes}]"\n'
            'resources = { cpu = 1 }\nboot = "0s"\n[power]\nidle_timeout = "0s"\n'
        )
        return ("--cluster", str(path))

    def scaled(self, name: str, copies: int = 1, width: int = 1, spacing: int = 365 * 86_400) -> Path:
        """The log `copies` times over, `spacing` seconds apart, with every job `width` times as wide."""
        path = self.scratch / f"{name}-{copies}-{width}-{spacing}.swf.gz"
        with gzip.open(path, "wt", compresslevel=1) as output:
            for copy in range(copies):
                with gzip.open(self.log(name), "rt", errors="replace") as lines:
                    for fields in (line.split() for line in lines if line.strip() and not line.startswith(";")):
                        fields[SUBMIT] = str(int(fields[SUBMIT]) + copy * spacing)
                        for column in (ALLOCATED, REQUESTED):
                            fields[column] = str(int(fields[column]) * width)
                        output.write(" ".join(fields) + "\n")
        return path

    def cases(self) -> Iterator[Case]:
        always_on = ("--policy", "always-on")
        for name in LOGS:
            for cluster, flags in (("inferred cluster", ()), ("one-core nodes", self.pool(PROCESSORS[name]))):
                command = self.replay(self.log(name), *always_on, *flags)
                case = f"always-on / easy.py, {name}, {cluster}"
                yield Case(case, command, self.easy(name), REPLAY_BUDGET, same_waits=True)
        for name in ("KTH", "CTC"):
            command = self.replay(self.log(name), "--policy", "planner", *self.prices(), *self.pool(PROCESSORS[name]))
            yield Case(f"planner / easy.py, {name}", command, self.easy(name), PLANNER_BUDGET)

        size = PROCESSORS["CTC"]
        plain = self.replay(self.scaled("CTC"), *always_on, *self.pool(size))
        for name, log, nodes in (
            ("10 times the jobs, over 10 years", self.scaled("CTC", copies=10), size),
            (
                "10 times the jobs at once, on 10 times the nodes",
                self.scaled("CTC", copies=10, spacing=3 * 86_400),
                10 * size,
            ),
            ("10 times the jobs at once, on the same nodes", self.scaled("CTC", copies=10, spacing=3 * 86_400), size),
            ("10 times the nodes, jobs 10 times as wide", self.scaled("CTC", width=10), 10 * size),
        ):
            yield Case(f"{name} / CTC", self.replay(log, *always_on, *self.pool(nodes)), plain, 12)
        size = PROCESSORS["Curie"]
        wider = self.replay(self.scaled("Curie", width=10), *always_on, *self.pool(10 * size))
        plain = self.replay(self.scaled("Curie"), *always_on, *self.pool(size))
        yield Case("10 times the nodes, jobs 10 times as wide / Curie", wider, plain, 12, same_waits=True)


def run(bench: Bench, rounds: int) -> bool:
    print(HEADER)
    all_met = True
    for case in bench.cases():
        pairs = [(measure(case.measured), measure(case.against)) for _ in range(rounds)]
        if case.same_waits and total_wait(pairs[0][0].output) != total_wait(pairs[0][1].output):
            sys.exit(f"{case.name}: the two sides give different waits")
        ours, theirs = min(pair[0].seconds for pair in pairs), min(pair[1].seconds for pair in pairs)
        all_met &= row(case.name, f"{ours:.2f} s / {theirs:.2f} s", ours / theirs, case.most_ratio)

    flags = (*bench.prices(), *bench.pool(PROCESSORS["Curie"]), "--report", str(bench.scratch / "curie.html"))
    usage, peer = measure(bench.replay(bench.log("Curie"), *flags)), measure(bench.easy("Curie"))
    figures = f"{usage.megabytes / peer.megabytes:.2f} of easy.py's {peer.megabytes:.0f} MB"
    return row("Peak MB on Curie, all policies and the report", figures, usage.megabytes, 300) and all_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "ebbtide")
    parser.add_argument("--peer", type=Path, default=ROOT / "bench" / "easy.py")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.binary, arguments.peer, data_directory(), Path(scratch))
        sys.exit(0 if run(bench, arguments.rounds) else 1)


if __name__ == "__main__":
    main()
