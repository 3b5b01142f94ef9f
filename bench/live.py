"""Times a live ebbtide beside a tuned Slurm, with the same commands, and checks each ratio's budget.

Usage, as root: cargo build --release && python3 bench/live.py [--pending N]

It needs Debian's slurm-wlm, munge and iproute2. Each system gets four nodes of four cores on this
machine, in a network namespace that has only loopback. Exits with 1 if a budget is missed.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from timing import HEADER, ROOT, row

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
ARRAY = 300
CLUSTER = "name = 'bench'\n[[nodes]]\nnames = 'n[1-4]'\nresources = { cpu = 4, memory = '8000MiB' }\n"
SLURM_TUNING = """MaxJobCount=50000
MinJobAge=900
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmctldDebug=error
SlurmdDebug=error"""


@dataclass(frozen=True)
class System:
    directory: Path
    # It is small and fixed, since sbatch copies all of it into every job.
    environment: dict[str, str]
    controller: int

    def run(self, *command: str) -> str:
        return subprocess.check_output(command, cwd=self.directory, env=self.environment, text=True)

    def submit(self, *options: str) -> None:
        self.run("sbatch", "--output=/dev/null", *options)

    def count(self, *options: str) -> int:
        return len(self.run("squeue", "--noheader", "--array", "--format=%i", *options).split())


@dataclass(frozen=True)
class Figures:
    start_milliseconds: float
    array_seconds: float
    squeue_milliseconds: float
    mebibytes: float


def wait_until(condition: Callable[[], object], interval: float = 0.02) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("nothing has happened for five minutes")
        time.sleep(interval)


@contextmanager
def slurm(directory: Path) -> Iterator[System]:
    rig = ROOT / "rigs" / "slurm"
    try:
        subprocess.check_output((rig / "up.sh", directory), env={"PATH": PATH, "DBD": "0", "EXTRA": SLURM_TUNING})
        environment = {"PATH": PATH, "SLURM_CONF": str(directory / "etc" / "slurm.conf")}
        yield System(directory, environment, int((directory / "run" / "slurmctld.pid").read_text()))
    finally:
        subprocess.check_call((rig / "down.sh", directory))


@contextmanager
def ebbtide(directory: Path, binary: Path) -> Iterator[System]:
    (directory / "cluster.toml").write_text(CLUSTER)
    subprocess.check_call((binary, "link", directory / "links"))
    environment = {"PATH": f"{directory / 'links'}:{PATH}", "EBBTIDE_STATE": str(directory / "state")}
    command, log = (binary, "up", "--cluster", "cluster.toml"), directory / "up.log"
    with log.open("w") as file, subprocess.Popen(command, cwd=directory, env=environment, stderr=file) as up:
        try:
            wait_until(lambda: "the cluster is up" in log.read_text())
            controller = subprocess.check_output(("pgrep", "-P", str(up.pid), "-f", "^[^ ]+ controller "))
            yield System(directory, environment, int(controller))
        finally:
            up.terminate()


def time_start(system: System) -> float:
    """From just before sbatch to the clock that the job itself reads."""
    mark = system.directory / "started"
    mark.write_text("")
    wait_until(lambda: system.count() == 0)
    # Slurm's passes come once a second, and a fixed pause would keep step with them.
    time.sleep(0.2 + random.random())
    begun = time.time()
    system.submit("--wrap", "date +%s.%N > started")
    wait_until(mark.read_text)
    return float(mark.read_text()) - begun


def time_array(system: System, name: str) -> float:
    """From just before sbatch until squeue shows that nothing is left."""
    begun = time.perf_counter()
    system.submit(f"--array=1-{ARRAY}", f"--job-name={name}", "--wrap", "true")
    wait_until(lambda: system.count() == 0, interval=0.05)
    seconds = time.perf_counter() - begun
    if system.count("--states=COMPLETED", f"--name={name}") != ARRAY:
        sys.exit("some of the array's tasks have not completed")
    return seconds


def time_squeue(system: System) -> float:
    begun = time.perf_counter()
    system.run("squeue")
    return time.perf_counter() - begun


def measure(system: System, pending: int) -> Figures:
    start = statistics.median(time_start(system) for _ in range(15))
    array = statistics.median(time_array(system, f"array{index}") for index in range(3))
    system.submit("--nodes=4", "--exclusive", "--wrap", "sleep 3600")
    wait_until(lambda: system.count("--states=RUNNING"))
    for _ in range(pending):
        system.submit("--wrap", "true")
    if system.count("--states=PENDING") != pending:
        sys.exit("some of the jobs are not pending")
    squeue = statistics.median(time_squeue(system) for _ in range(7))
    status = Path(f"/proc/{system.controller}/status").read_text().split()
    return Figures(start * 1e3, array, squeue * 1e3, int(status[status.index("VmRSS:") + 1]) / 1024)


def compare(name: str, unit: str, ours: float, theirs: float, budget: float) -> bool:
    return row(name, f"{ours:.3g} / {theirs:.3g} {unit}", ours / theirs, budget)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pending", type=int, default=10_000)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "ebbtide")
    arguments = parser.parse_args()
    if "EBBTIDE_BENCH_ISOLATED" not in os.environ:
        os.execvp(
            ROOT / "rigs" / "isolate.sh", ("isolate.sh", "env", "EBBTIDE_BENCH_ISOLATED=1", sys.executable, *sys.argv)
        )
    # Unlike /tmp, /var/tmp is on a disk, so commits cost what they would at a site.
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as scratch,
        ebbtide(Path(scratch), arguments.binary.resolve()) as system,
    ):
        ours = measure(system, arguments.pending)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch, slurm(Path(scratch)) as system:
        theirs = measure(system, arguments.pending)
    print(HEADER)
    queue = f"{arguments.pending:,} pending"
    met = [
        compare(f"An array of {ARRAY} short jobs", "s", ours.array_seconds, theirs.array_seconds, 0.1),
        compare("From sbatch to the start", "ms", ours.start_milliseconds, theirs.start_milliseconds, 0.1),
        compare(f"squeue, {queue}", "ms", ours.squeue_milliseconds, theirs.squeue_milliseconds, 1),
        compare(f"The controller, {queue}", "MiB", ours.mebibytes, theirs.mebibytes, 1),
    ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
