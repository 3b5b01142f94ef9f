"""Two Debian machines in QEMU, `head` and `n1`, with a network of their own and no way out of it."""

import contextlib
import os
import shlex
import socket
import subprocess
import tempfile
import time
from pathlib import Path

IMAGE = Path(os.environ["EBBTIDE_TEST_IMAGE"])
PACKAGES = Path(os.environ["EBBTIDE_TEST_PACKAGES"])
# In seconds. The processors are emulated, so that this runs anywhere.
PATIENCE = 300


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Machine:
    def __init__(self, name, number, folder):
        port = free_port()
        self.console = folder / f"{name}.console"
        sockets = f"local.type=unix,local.path={folder}/{number},remote.type=unix,remote.path={folder}/{3 - number}"
        command = f"""qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 1G -display none -nodefaults
            -serial file:{self.console} -kernel {IMAGE}/kernel -initrd {IMAGE}/initrd
            -append 'root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off systemd.hostname={name}'
            -drive file={IMAGE}/disk,format=raw,if=virtio,snapshot=on -device virtio-rng-pci
            -netdev user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22 -device virtio-net-pci,netdev=ssh
            -netdev dgram,id=lan,{sockets} -device virtio-net-pci,netdev=lan,mac=52:54:00:00:00:0{number}"""
        self.qemu = subprocess.Popen(shlex.split(command))
        self.ssh = shlex.split(f"""ssh -F none -p {port} -i {IMAGE}/key -o BatchMode=yes -o LogLevel=error
            -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ConnectTimeout=20 -o ServerAliveInterval=20
            -o ControlMaster=auto -o ControlPersist=60 -o ControlPath={folder}/{name}.ssh root@127.0.0.1""")

    def run(self, script, given=b""):
        """Returns its status, and both its streams."""
        command = [*self.ssh, f"bash -ec {shlex.quote(script)} 2>&1"]
        done = subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE)
        return done.returncode, (done.stdout + done.stderr).decode().strip()

    def sh(self, script, given=b""):
        status, output = self.run(script, given)
        assert status == 0, f"{script}\n{output}\n{self.log()}"
        return output

    def as_user(self, script):
        return self.sh(f"cd ~user; runuser -u user -- bash -ec {shlex.quote(script)}")

    def wait_for(self, script, expected, patience=PATIENCE / 3):
        deadline = time.monotonic() + patience
        while (output := self.run(script)[1]) != expected:
            assert time.monotonic() < deadline and self.qemu.poll() is None, f"{script}\n{output}\n{self.log()}"
            time.sleep(1)

    def write(self, path, contents):
        self.sh(f"install -D /dev/stdin {path}", contents if isinstance(contents, bytes) else contents.encode())

    def log(self):
        status, output = self.run("journalctl --no-pager -n 40 -u 'ebbtide*'")
        return output if status == 0 else self.console.read_text(errors="replace")[-3000:]


@contextlib.contextmanager
def booted():
    """Root's home has the packages, which are not installed."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        machines = [Machine(name, number, Path(folder)) for number, name in enumerate(["head", "n1"], 1)]
        for machine in machines:
            stack.callback(machine.qemu.wait)
            stack.callback(machine.qemu.kill)
        for machine in machines:
            machine.wait_for("stat -fc %T /sys/fs/cgroup", "cgroup2fs", PATIENCE)
            for package in PACKAGES.glob("*.deb"):
                machine.write(package.name, package.read_bytes())
        yield machines
