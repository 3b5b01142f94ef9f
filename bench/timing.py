"""What the benchmarks share: timing a whole process, and printing a result beside its budget."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADER = "| Case | Measured | Result | Budget |\n|---|---|---|---|"

Command = tuple[str, ...]


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float
    output: str
    wall_seconds: float


def data_directory() -> Path:
    data = os.environ.get("EBBTIDE_TEST_DATA")
    if data is None:
        sys.exit("EBBTIDE_TEST_DATA must name the data directory; see docs/reference/figures.md")
    return Path(data)


def isolate() -> None:
    """Begins the script again in a network namespace that has only loopback."""
    if "EBBTIDE_BENCH_ISOLATED" not in os.environ:
        command = ("isolate.sh", "env", "EBBTIDE_BENCH_ISOLATED=1", sys.executable, *sys.argv)
        os.execv(ROOT / "rigs" / "isolate.sh", command)


def measure(command: Command) -> Usage:
    begun = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed:\n{output}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    megabytes = usage.ru_maxrss * bytes_per_unit / 1e6
    return Usage(usage.ru_utime + usage.ru_stime, megabytes, output, time.monotonic() - begun)


def row(name: str, figures: str, value: float, budget: float) -> bool:
    met = value <= budget
    print(f"| {name} | {figures} | {value:.3g} | {budget:g}{'' if met else ' MISSED'} |", flush=True)
    return met
