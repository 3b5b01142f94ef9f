"""The peer of the benchmark: a plain FCFS and EASY simulator on a pool of processors.

Usage: easy.py TRACE.swf[.gz] fcfs|easy [PROCS]

It is a fixed yardstick. Making it faster or slower would change every ratio in docs/reference/figures.md.
"""

import gzip
import hashlib
import heapq
import re
import sys

Job = tuple[int, int, int, int, int]


def load(path: str, size: int | None = None) -> tuple[int, list[Job]]:
    """Return (machine size, jobs), a job being (id, submit, procs, run, limit), in queue order."""
    with gzip.open(path, "rt", errors="replace") if path.endswith(".gz") else open(path, errors="replace") as file:
        text = file.read()
    size = size or int(
        (re.findall(r"MaxProcs:\s*(\d+)", text[:65536]) or re.findall(r"MaxNodes:\s*(\d+)", text[:65536]))[0]
    )
    jobs = []
    for line in text.splitlines():
        if line.strip() and not line.lstrip().startswith(";"):
            f = [int(float(x)) for x in line.split()[:9]]
            procs, limit = (f[7] if f[7] > 0 else f[4]), (f[8] if f[8] > 0 else f[3])
            if f[1] >= 0 and f[3] > 0 and 0 < procs <= size:
                jobs.append((f[0], f[1], procs, min(f[3], limit), limit))
    return size, sorted(jobs, key=lambda job: job[1])  # stable: file order breaks ties


def simulate(size: int, jobs: list[Job], backfill: bool) -> dict[int, int]:
    """Return {id: wait}. Every end and arrival of an instant is applied before its single pass."""
    free, arrived = size, 0
    queue: list[Job] = []
    running: list[tuple[int, int, int]] = []
    waits: dict[int, int] = {}

    def start(job: Job) -> None:
        nonlocal free
        free -= job[2]
        waits[job[0]] = now - job[1]
        heapq.heappush(running, (now + job[3], now + job[4], job[2]))

    while arrived < len(jobs) or running:
        now = min([r[0] for r in running[:1]] + [j[1] for j in jobs[arrived : arrived + 1]])
        while running and running[0][0] == now:
            free += heapq.heappop(running)[2]
        while arrived < len(jobs) and jobs[arrived][1] == now:
            queue.append(jobs[arrived])
            arrived += 1
        while queue and queue[0][2] <= free:
            start(queue.pop(0))
        if backfill and len(queue) > 1 and free:
            spare, shadow = free - queue[0][2], now
            for end, procs in sorted(r[1:] for r in running):
                if spare >= 0 and end > shadow:  # every job due at the shadow time adds to spare
                    break
                spare, shadow = spare + procs, end
            kept = queue[:1]
            for job in queue[1:]:
                outlasts = now + job[4] > shadow
                if job[2] <= free and (not outlasts or job[2] <= spare):
                    spare -= job[2] * outlasts
                    start(job)
                else:
                    kept.append(job)
            queue = kept
    return waits


if __name__ == "__main__":
    size, jobs = load(sys.argv[1], int(sys.argv[3]) if len(sys.argv) > 3 else None)
    waits = simulate(size, jobs, {"fcfs": False, "easy": True}[sys.argv[2]])
    digest, total = hashlib.sha256("".join(f"{i} {waits[i]}\n" for i in sorted(waits)).encode()), sum(waits.values())
    summary = f"jobs={len(jobs)} sum={total} mean={total / len(jobs):.4f} max={max(waits.values())}"
    print(f"{summary} sha={digest.hexdigest()[:12]}")
