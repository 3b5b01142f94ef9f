"""Submits job scripts to Slurm and to ebbtide, held so that none runs, and counts those that each accepts.

Usage, as root: cargo build --release && python3 bench/scripts.py DIRECTORY

The names of a script's own site are taken out first: its partition, account, nodes, features, GPU model and the like.
Exits with 1 if ebbtide accepts fewer than Slurm.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from live import System, prepare, scratch, slurm, wait_until
from timing import ROOT, isolate

NODES, CPUS, MEBIBYTES, GPUS = 2048, 256, 4 << 20, 16
CLUSTER = f"""name = 'bench'
[[nodes]]
names = 'big[1-{NODES}]'
resources = {{ cpu = {CPUS}, memory = '{MEBIBYTES}MiB', gpu = {GPUS} }}
"""
SLURM_NODES = (
    f"NodeName=big[1-{NODES}] NodeAddr=127.0.0.1 Port=[20001-{20000 + NODES}] State=CLOUD "
    f"Sockets=2 CoresPerSocket={CPUS // 2} ThreadsPerCore=1 RealMemory={MEBIBYTES} Gres=gpu:{GPUS}"
)
SITE_OPTION = re.compile(
    rb"(?<=\s)(--(partition|account|qos|constraint|reservation|nodelist|exclude|licenses|clusters?)[= ]|-[pAqCwxLM])"
    rb"\s*\S+"
)
GPU_MODEL = re.compile(rb"(gpu:|--gpus[a-z-]*[= ])[A-Za-z][\w.-]*:")


def without_site(script: bytes) -> bytes:
    def cleaned(line: bytes) -> bytes:
        return GPU_MODEL.sub(rb"\1", SITE_OPTION.sub(b"", line)) if line.startswith(b"#SBATCH") else line

    return b"\n".join(map(cleaned, script.split(b"\n")))


def refusal(system: System, script: bytes) -> str | None:
    command = ("sbatch", "--hold")
    result = subprocess.run(command, input=script, cwd=system.directory, env=system.environment, capture_output=True)
    return result.stderr.decode().strip().splitlines()[-1] if result.returncode else None


@contextmanager
def controller(directory: Path, binary: Path) -> Iterator[System]:
    """No agent joins it."""
    environment = prepare(directory, binary)
    (directory / "cluster.toml").write_text(CLUSTER)
    command = (str(binary), "controller", "--cluster", "cluster.toml", "--listen", "127.0.0.1:7817")
    with subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until((directory / "state" / "ebbtide.sock").exists)
            yield System(directory, environment, process.pid)
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "ebbtide")
    arguments = parser.parse_args()
    isolate()
    scripts = {path.name: without_site(path.read_bytes()) for path in sorted(arguments.directory.iterdir())}
    with scratch() as directory, slurm(directory, SLURM_NODES) as system:
        slurms = {name: refusal(system, script) for name, script in scripts.items()}
    with scratch() as directory, controller(directory, arguments.binary.resolve()) as system:
        own = {name: refusal(system, script) for name, script in scripts.items()}
    for name in scripts:
        if slurms[name] or own[name]:
            print(f"{name}\n  Slurm:   {slurms[name] or 'accepted'}\n  ebbtide: {own[name] or 'accepted'}")
    by_slurm, by_ebbtide = (list(refusals.values()).count(None) for refusals in (slurms, own))
    print(f"Of {len(scripts)} scripts, Slurm accepts {by_slurm} and ebbtide {by_ebbtide}.")
    sys.exit(by_ebbtide < by_slurm)


if __name__ == "__main__":
    main()
