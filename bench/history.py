"""Compares a controller that has ten million finished jobs with one that has ten thousand.

Usage: python3 bench/history.py [JOBS]

One job really runs. Its stored rows are then copied under other ids, at even steps over the last three years.
It needs the release build, and 5 GB of disk under the temporary directory.
"""

import contextlib
import os
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from timing import HEADER, ROOT, row

BINARY = os.environ.get("EBBTIDE", str(ROOT / "target/release/ebbtide"))
CLUSTER = "name = 'lab'\n[[nodes]]\nnames = 'n1'\nresources = { cpu = 2 }\n"
DAY_MS = 86_400_000
FEW = 10_000


def varint(value: int) -> bytes:
    data = bytearray()
    while value > 127:
        data.append(value & 127 | 128)
        value >>= 7
    data.append(value)
    return bytes(data)


class Cluster:
    def __init__(self, folder: Path, jobs: int) -> None:
        self.folder = folder
        self.jobs = jobs
        self.database = folder / "controller/state.db"
        folder.mkdir()
        (folder / "cluster.toml").write_text(CLUSTER)
        with self.running():
            self.run("sbatch --wait --wrap true")
        self.copy_the_job()

    def copy_the_job(self) -> None:
        """In Protocol Buffers, a field that is appended takes the place of an earlier one."""
        with contextlib.closing(sqlite3.connect(self.database)) as store, store:
            [(spec, status, number, step)] = store.execute(
                "SELECT spec, status, step, record FROM submissions, runs, steps"
            )
            for table in ("submissions", "payloads", "runs", "steps"):
                store.execute(f"DELETE FROM {table}")
            first = int(time.time() * 1000) - 1096 * DAY_MS
            for job in range(1, self.jobs + 1):
                ended = first + 1095 * DAY_MS * job // self.jobs
                own, start, end = varint(job), varint(ended - 60_000), varint(ended)
                # Of Status: id, submission, submitted, eligible, started, ended. Of Step: key.job, started, ended.
                of_run = b"\x08%b\x18%b\x40%b\x48%b\x50%b\x58%b" % (own, own, start, start, start, end)
                of_step = b"\x0a%c\x08%b\x28%b\x30%b" % (len(own) + 1, own, start, end)
                store.execute("INSERT INTO submissions VALUES (?, ?)", (job, spec))
                store.execute("INSERT INTO runs VALUES (?, 0, ?, ?)", (job, ended, status + of_run))
                store.execute("INSERT INTO steps VALUES (?, 0, ?, ?)", (job, number, step + of_step))

    def run(self, line: str) -> str:
        environment = {"EBBTIDE_STATE": str(self.folder), "PATH": os.defpath}
        return subprocess.check_output([BINARY, *line.split()], cwd=self.folder, env=environment, text=True)

    def milliseconds(self, line: str, times: int = 21) -> float:
        def once() -> float:
            begun = time.monotonic()
            self.run(line)
            return (time.monotonic() - begun) * 1e3

        return statistics.median(once() for _ in range(times))

    @contextlib.contextmanager
    def running(self) -> Iterator[float]:
        """Gives the milliseconds that its start took."""
        begun = time.monotonic()
        command = [BINARY, "up", "--state", ".", "--cluster", "cluster.toml", "--http", "127.0.0.1:0"]
        log = self.folder / "log"
        with log.open("w") as stream, subprocess.Popen(command, cwd=self.folder, stderr=stream) as process:
            try:
                while "the cluster is up" not in log.read_text():
                    assert process.poll() is None, log.read_text()
                    time.sleep(0.002)
                yield (time.monotonic() - begun) * 1e3
            finally:
                process.terminate()

    def mebibytes(self) -> float:
        status = Path("/proc", (self.folder / "controller.pid").read_text().strip(), "status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024

    def measure(self) -> dict[str, float]:
        with self.running() as start:
            # It checks every page of its file first, so this alone grows with the history.
            print(f"With {self.jobs:,} jobs it starts in {start / 1e3:.2f} s.")
            return {
                "A job from `sbatch` to its end, in ms": self.milliseconds("sbatch --wait --wrap true"),
                "`sacct` of today, in ms": self.milliseconds("sacct"),
                "`sacct` of one old job, in ms": self.milliseconds(f"sacct -j {self.jobs // 2}"),
                "Memory, in MiB": self.mebibytes(),
            }

    def search(self) -> None:
        [address] = re.findall(r"Dashboard *= (\S+)", self.run("scontrol show config"))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        begun = time.monotonic()
        times = []
        page = "data-partial"
        while "data-partial" in page:
            page = opener.open(f"{address}/parts/jobs?state=completed&name=wra").read().decode()
            times.append(time.monotonic() - begun)
        [count] = re.findall(r"1 to 100 of ([\d,]+)\.", page)
        print(f"A search by name shows its first page in {times[0]:.1f} s, and counts {count} in {times[-1]:.0f} s.")

    def purge(self) -> float:
        """Returns the milliseconds that a job takes meanwhile."""
        before = self.database.stat().st_size
        (self.folder / "cluster.toml").write_text(CLUSTER + "[history]\nkeep = '365d'\n")
        begun = time.monotonic()
        self.run("scontrol reconfigure")
        probes = []
        while "have been archived" not in (log := (self.folder / "log").read_text()):
            assert "ERROR" not in log, log
            probes.append(self.milliseconds("sbatch --wait --wrap true", times=1))
            time.sleep(0.5)
        print(f"Two years of three are archived in {time.monotonic() - begun:.0f} s.")
        with contextlib.closing(sqlite3.connect(f"file:{self.database}?mode=ro", uri=True)) as store:
            while store.execute("PRAGMA freelist_count").fetchall() > [(100,)]:
                time.sleep(1)
        sizes = f"from {before / 1e6:.0f} to {self.database.stat().st_size / 1e6:.0f} MB"
        print(f"After {time.monotonic() - begun:.0f} s the file has shrunk {sizes}.")
        return statistics.median(probes)


def main() -> int:
    jobs = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000
    with tempfile.TemporaryDirectory() as folder:
        large, small = Cluster(Path(folder, "large"), jobs), Cluster(Path(folder, "small"), FEW)
        os.sync()
        many, few = large.measure(), small.measure()
        with large.running():
            large.search()
            purging = large.purge()
    print(HEADER)
    met = [row(name, f"{many[name]:.1f} / {few[name]:.1f}", many[name] / few[name], 1.5) for name in many]
    usual = many["A job from `sbatch` to its end, in ms"]
    met.append(row("The same job during a purge, in ms", f"{purging:.1f} / {usual:.1f}", purging / usual, 10))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
