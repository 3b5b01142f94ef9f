"""Times `ebbtide inspect` on a large sacct export, beside a plain Python reader of the same file.

Usage: cargo build --release && python3 bench/reading.py [--rows N]

The export is made up, with the columns of the README's command, local times, arrays and jobs that never started.
Ten million rows take 2 GB of scratch space. Exits with 1 if a budget is missed.
"""

import argparse
import json
import random
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from timing import HEADER, ROOT, measure, row

COLUMNS = "JobID|User|Account|QOS|Partition|Submit|Eligible|Start|End|ElapsedRaw|Timelimit|NCPUS|NNodes|AllocTRES|State"
ZONE = "Europe/Berlin"


def write_export(path: Path, rows: int) -> None:
    dice, origin = random.Random(1), datetime(2024, 4, 1)  # noqa: DTZ001
    with path.open("w", encoding="utf-8") as output:
        output.write(COLUMNS + "\n")
        for number in range(rows):
            submit = origin + timedelta(seconds=number * 3)
            run, cores, user = dice.randrange(1, 86_400), 1 << dice.randrange(8), dice.randrange(2000)
            start = submit + timedelta(seconds=dice.randrange(7200))
            job = f"{1_000_000 + number // 50}_{number % 50}" if number % 200 < 100 else f"{20_000_000 + number}"
            head = f"{job}|user{user}|project{user // 10}|normal|part{user % 5}" + f"|{submit.isoformat()}" * 2
            if number % 20 == 0:
                output.write(f"{head}|None|{start.isoformat()}|0|1-00:00:00|{cores}|1||CANCELLED by {user}\n")
                continue
            gpus = ",gres/gpu:a100=2,gres/gpu=2" if user % 5 == 0 else ""
            resources = f"billing={cores},cpu={cores}{gpus},mem={cores * 4}G,node=1"
            end = start + timedelta(seconds=run)
            output.write(
                f"{head}|{start.isoformat()}|{end.isoformat()}|{run}|1-00:00:00|{cores}|1|{resources}|COMPLETED\n"
            )


def peer(path: Path) -> None:
    """What a short script would do: it parses times and resources, but keeps no job and finds no repeats."""
    zone, core_seconds = ZoneInfo(ZONE), 0
    with path.open(encoding="utf-8") as lines:
        for fields in (line.split("|") for line in lines):
            if fields[7] not in ("Start", "None"):
                for text in fields[5:9]:
                    datetime.fromisoformat(text).replace(tzinfo=zone).timestamp()
                resources = dict(entry.split("=") for entry in fields[13].split(","))
                core_seconds += int(resources["cpu"]) * int(fields[9])
    print(core_seconds / 3600)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "ebbtide")
    parser.add_argument("--peer", type=Path, help="only run the Python reader on this file")
    arguments = parser.parse_args()
    if arguments.peer:
        peer(arguments.peer)
        return
    with tempfile.TemporaryDirectory() as scratch:
        export = Path(scratch) / "jobs.txt"
        write_export(export, arguments.rows)
        command = (str(arguments.binary), "inspect", str(export), "--json", "--timezone", ZONE)
        ours = min((measure(command) for _ in range(3)), key=lambda usage: usage.wall_seconds)
        theirs = measure((sys.executable, __file__, "--peer", str(export)))
    if abs(json.loads(ours.output)["core_hours"] / float(theirs.output) - 1) > 1e-9:
        sys.exit("the two readers give different core-hours")
    print(HEADER)
    rate = f"{ours.wall_seconds:.1f} s; {arguments.rows / ours.wall_seconds:,.0f} rows a second"
    met = [
        row(
            "CPU time, to Python's",
            f"{ours.seconds:.1f} s / {theirs.seconds:.1f} s",
            ours.seconds / theirs.seconds,
            0.2,
        ),
        row("Seconds for a million rows", rate, ours.wall_seconds * 1e6 / arguments.rows, 1),
        row("Peak bytes for a row", f"{ours.megabytes:.0f} MB", ours.megabytes * 1e6 / arguments.rows, 200),
    ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
