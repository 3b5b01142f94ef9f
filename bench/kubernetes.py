"""Times `ebbtide steer kubernetes` beside kube-scheduler, and checks each ratio's budget.

Usage, as root: cargo build --release --features kube && EBBTIDE_TEST_KUBERNETES=DIR python3 bench/kubernetes.py

DIR has etcd, kube-apiserver, kube-scheduler and kubectl. Each run gets a new API server in a network namespace that
has only loopback, with all nodes and pods there before the scheduler starts. Exits with 1 if a budget is missed.
"""

import argparse
import http.client
import json
import os
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timing import HEADER, ROOT, isolate, row

PODS_PATH = "/api/v1/namespaces/default/pods"
GPUS_PER_NODE = 8
CONNECTIONS = 8
ZONES = 5
REPLICAS = 20
# Its default of 50 requests a second would be all that is measured.
PEER_SETTINGS = """apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: admin, qps: 5000, burst: 10000}
leaderElection: {leaderElect: false}
"""
COMMANDS = {
    "default-scheduler": ("kube-scheduler", "--config=peer.yaml", "--bind-address=127.0.0.1", "--secure-port=0"),
    "ebbtide": (str(ROOT / "target/release/ebbtide"), "steer", "kubernetes"),
}


@dataclass(frozen=True)
class Figures:
    pods_per_second: float
    # From the start of the process until every pod has its node and its event.
    seconds: float
    cpu_seconds: float
    megabytes: float


class Connection:
    def __init__(self, rig: Path) -> None:
        context = ssl.create_default_context(cafile=rig / "server.crt")
        self.server = http.client.HTTPSConnection("127.0.0.1", 6443, context=context, timeout=120)
        token = (rig / "token").read_text().strip()
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def ask(self, path: str, body: dict[str, Any] | None = None) -> http.client.HTTPResponse:
        self.server.request("POST" if body else "GET", path, json.dumps(body) if body else None, self.headers)
        response = self.server.getresponse()
        if response.status >= 300:
            sys.exit(f"{path}: {response.read().decode()}")
        return response


def create(rig: Path, path: str, objects: list[dict[str, Any]]) -> None:
    def create_share(first: int) -> None:
        connection = Connection(rig)
        for body in objects[first::CONNECTIONS]:
            connection.ask(path, body).read()

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(create_share, range(CONNECTIONS)))


def constraints(kind: str, app: str) -> dict[str, Any]:
    own = {"labelSelector": {"matchLabels": {"app": app}}}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = {
        "podAffinity": {required: [own | {"topologyKey": "zone"}]},
        "podAntiAffinity": {required: [own | {"topologyKey": "kubernetes.io/hostname"}]},
    }
    spread = own | {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    kinds: dict[str, dict[str, Any]] = {
        "affinity": {"affinity": affinity},
        "spread": {"topologySpreadConstraints": [spread]},
    }
    return kinds.get(kind, {})


def populate(rig: Path, scheduler: str, nodes: int, pods: int, kind: str) -> None:
    size = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(GPUS_PER_NODE)}
    status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
    labels = [{"kubernetes.io/hostname": f"n{index}", "zone": f"z{index % ZONES}"} for index in range(nodes)]
    names = [{"name": own["kubernetes.io/hostname"], "labels": own} for own in labels]
    create(rig, "/api/v1/nodes", [{"metadata": metadata, "status": status} for metadata in names])
    resources = {"limits": {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "1"}}
    spec = {"schedulerName": scheduler, "containers": [{"name": "main", "image": "none", "resources": resources}]}
    apps = {f"p{index}": f"a{index // REPLICAS}" for index in range(pods)}
    bodies = [
        {"metadata": {"name": name, "labels": {"app": app}}, "spec": spec | constraints(kind, app)}
        for name, app in apps.items()
    ]
    create(rig, PODS_PATH, bodies)


def count_events(rig: Path) -> int:
    listed = json.load(Connection(rig).ask("/api/v1/namespaces/default/events?limit=1"))
    return len(listed["items"]) + int(listed["metadata"].get("remainingItemCount", 0))


def schedule(rig: Path, scheduler: str, pods: int) -> Figures:
    version = json.load(Connection(rig).ask(f"{PODS_PATH}?limit=1"))["metadata"]["resourceVersion"]
    changes = Connection(rig).ask(f"{PODS_PATH}?watch=true&resourceVersion={version}")
    (rig / "peer.yaml").write_text(PEER_SETTINGS)
    begun = time.monotonic()
    process = subprocess.Popen(COMMANDS[scheduler], cwd=rig, stderr=subprocess.DEVNULL)
    try:
        nodes: dict[str, str] = {}
        first = 0.0
        while len(nodes) < pods:
            line = changes.readline()
            if not line:
                # The API server hangs up on a watcher that falls behind.
                changes = Connection(rig).ask(f"{PODS_PATH}?watch=true&resourceVersion={version}")
                continue
            pod = json.loads(line)["object"]
            version = pod["metadata"]["resourceVersion"]
            if "nodeName" in pod["spec"]:
                nodes[pod["metadata"]["name"]] = pod["spec"]["nodeName"]
                first = first or time.monotonic()
        rate = (pods - 1) / (time.monotonic() - first)
        assert max(Counter(nodes.values()).values()) <= GPUS_PER_NODE, "a node is overfilled"
        # kube-scheduler drops events when too many wait, so this ends when no more come.
        events, seconds = -1, 0.0
        while events < (events := count_events(rig)):
            seconds = time.monotonic() - begun
            time.sleep(0.5)
        assert scheduler != "ebbtide" or events == pods, f"only {events} events were written"
    finally:
        process.terminate()
        _, _, usage = os.wait4(process.pid, 0)
    return Figures(rate, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def measure(scheduler: str, nodes: int, pods: int, kind: str) -> Figures:
    with tempfile.TemporaryDirectory() as rig:
        try:
            subprocess.run((ROOT / "rigs/kubernetes.sh", rig, "start"), check=True)
            populate(Path(rig), scheduler, nodes, pods, kind)
            return schedule(Path(rig), scheduler, pods)
        finally:
            subprocess.run((ROOT / "rigs/kubernetes.sh", rig, "stop"), check=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--pods", type=int, default=2000)
    parser.add_argument("--kind", choices=["plain", "affinity", "spread"], default="plain")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many counts")
    arguments = parser.parse_args()
    isolate()
    programs = os.environ.get("EBBTIDE_TEST_KUBERNETES") or sys.exit("EBBTIDE_TEST_KUBERNETES must be set")
    os.environ.update(PATH=f"{programs}:{os.environ['PATH']}", KUBECONFIG="admin")

    scene = (arguments.nodes, arguments.pods, arguments.kind)
    runs = [[measure(name, *scene) for name in COMMANDS] for _ in range(arguments.runs)]
    peer, own = (
        Figures(*(statistics.median(vars(run)[key] for run in each) for key in vars(each[0])))
        for each in zip(*runs, strict=True)
    )
    print(f"ebbtide: {own}\nkube-scheduler: {peer}\n\n{HEADER}")
    rates = f"{own.pods_per_second:.0f} / {peer.pods_per_second:.0f} pods a second"
    cpu = f"{own.cpu_seconds:.2f} s / {peer.cpu_seconds:.2f} s"
    met = [
        row("Time for a pod, to kube-scheduler's", rates, peer.pods_per_second / own.pods_per_second, round(1 / 3, 3)),
        row("CPU time, to kube-scheduler's", cpu, own.cpu_seconds / peer.cpu_seconds, 0.2),
    ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
