"""Times a live ebbtide beside a tuned Slurm, with the same commands, and checks each ratio's budget.

Usage, as root: cargo build --release && python3 bench/live.py [--pending N]

It needs Debian's slurm-wlm, munge, postgresql and iproute2. Each system gets four nodes of four cores on this
machine, in a network namespace that has only loopback. It also times a standby's takeover, and the dashboard behind
100,000 jobs. Exits with 1 if a budget is missed.
"""

import argparse
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from timing import HEADER, ROOT, isolate, row

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
ARRAY = 300
CROWD = 100_000
TAKEOVER_SECONDS = 5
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
def slurm(directory: Path, settings: str = SLURM_TUNING) -> Iterator[System]:
    rig = ROOT / "rigs" / "slurm"
    try:
        subprocess.check_output((rig / "up.sh", directory), env={"PATH": PATH, "DBD": "0", "EXTRA": settings})
        environment = {"PATH": PATH, "SLURM_CONF": str(directory / "etc" / "slurm.conf")}
        yield System(directory, environment, int((directory / "run" / "slurmctld.pid").read_text()))
    finally:
        subprocess.check_call((rig / "down.sh", directory))


@contextmanager
def scratch() -> Iterator[Path]:
    # Unlike /tmp, /var/tmp is on a disk, so commits cost what they would at a site.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        yield Path(directory)


@contextmanager
def postgres() -> Iterator[str]:
    rig = ROOT / "rigs" / "postgres.sh"
    with scratch() as directory:
        try:
            yield subprocess.check_output((rig, directory, "start"), text=True).strip()
        finally:
            subprocess.check_call((rig, directory, "stop"))


def prepare(directory: Path, binary: Path) -> dict[str, str]:
    """Returns the environment of the commands."""
    (directory / "cluster.toml").write_text(CLUSTER)
    subprocess.check_call((binary, "link", directory / "links"))
    return {"PATH": f"{directory / 'links'}:{PATH}", "EBBTIDE_STATE": str(directory / "state")}


@contextmanager
def ebbtide(directory: Path, binary: Path, *options: str) -> Iterator[System]:
    environment = prepare(directory, binary)
    command, log = (str(binary), "up", "--cluster", "cluster.toml", *options), directory / "up.log"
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


def time_takeovers(directory: Path, binary: Path, database: str, fault: signal.Signals) -> list[float]:
    """From the leader's fault until a job that was submitted on a node just after it has run."""
    system, seconds = System(directory, prepare(directory, binary), 0), []
    addresses = {"a": "127.0.0.1:7001", "b": "127.0.0.1:7002"}
    with ExitStack() as daemons:

        def start(name: str, *arguments: str) -> subprocess.Popen[bytes]:
            log = daemons.enter_context((directory / f"{name}.log").open("w"))
            command = (str(binary), *arguments, "--state", name)
            daemon = daemons.enter_context(subprocess.Popen(command, cwd=directory, stderr=log))
            daemons.callback(daemon.kill)
            return daemon

        def start_controller(name: str, awaited: str) -> subprocess.Popen[bytes]:
            options = ("--cluster", "cluster.toml", "--database", database, "--listen", addresses[name])
            daemon = start(name, "controller", *options)
            wait_until(lambda: awaited in (directory / f"{name}.log").read_text())
            return daemon

        leader = start_controller("a", "leads")
        token = system.run("env", "EBBTIDE_STATE=a", str(binary), "token").strip()
        start("state", "agent", "--name", "n1", "--controller", ",".join(addresses.values()), "--token", token)
        for name in "bababa":
            standby = start_controller(name, "stands by")
            system.submit("--wait", "--wrap", "true")
            time.sleep(1 + random.random())
            begun = time.perf_counter()
            leader.send_signal(fault)
            system.submit("--wait", "--wrap", "true")
            seconds.append(time.perf_counter() - begun)
            leader.kill()
            leader.wait()
            leader = standby
    return seconds


def time_dashboard(system: System) -> float:
    """Milliseconds for both parts of the page, with nothing left of the last answer."""
    time.sleep(1.1)
    begun = time.perf_counter()
    for part in ("cluster", "jobs"):
        with urllib.request.urlopen(f"http://127.0.0.1:7818/parts/{part}") as reply:
            reply.read()
    return (time.perf_counter() - begun) * 1e3


def time_crowded_dashboard(system: System, pending: int) -> tuple[float, float]:
    """Beside squeue's milliseconds for the same jobs."""
    system.submit(f"--array={pending + 1}-{CROWD}", "--wrap", "true")
    begun = time.perf_counter()
    if system.count("--states=PENDING") != CROWD:
        sys.exit("some of the jobs are not pending")
    listing = (time.perf_counter() - begun) * 1e3
    return statistics.median(time_dashboard(system) for _ in range(7)), listing


def compare(name: str, unit: str, ours: float, theirs: float, budget: float) -> bool:
    return row(name, f"{ours:.3g} / {theirs:.3g} {unit}", ours / theirs, budget)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pending", type=int, default=10_000)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "ebbtide")
    arguments = parser.parse_args()
    isolate()
    binary, ours = arguments.binary.resolve(), {}
    with scratch() as directory, ebbtide(directory, binary) as system:
        ours["SQLite"] = measure(system, arguments.pending)
        page, listing = time_crowded_dashboard(system, arguments.pending)
    with postgres() as url, scratch() as directory, ebbtide(directory, binary, "--database", url) as system:
        ours["PostgreSQL"] = measure(system, arguments.pending)
    with scratch() as directory, slurm(directory) as system:
        theirs = measure(system, arguments.pending)
    print(HEADER)
    queue, met = f"{arguments.pending:,} pending", []
    for store, own in ours.items():
        met += [
            compare(f"{store}: {ARRAY} short jobs", "s", own.array_seconds, theirs.array_seconds, 0.1),
            compare(f"{store}: sbatch to the start", "ms", own.start_milliseconds, theirs.start_milliseconds, 0.1),
            compare(f"{store}: squeue, {queue}", "ms", own.squeue_milliseconds, theirs.squeue_milliseconds, 1),
            compare(f"{store}: memory, {queue}", "MiB", own.mebibytes, theirs.mebibytes, 1),
        ]
    met.append(compare(f"Dashboard to squeue, {CROWD:,}", "ms", page, listing, 0.25))
    for name, fault in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
        with postgres() as url, scratch() as directory:
            longest = max(time_takeovers(directory, binary, url, fault))
        met.append(compare(f"Longest takeover, {name}", "s", longest, TAKEOVER_SECONDS, 1))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
