"""Has kube-scheduler judge ebbtide on random nodes and pods. usage: judge.py FIRST_SEED END_SEED

Each seed is a world of its own nodes and namespaces. Each pod goes to ebbtide first, and is taken back. Then
kube-scheduler gets its twin. If ebbtide has chosen a node, the twin asks for a resource that only that node has, and
must be bound. Otherwise it must not be.
"""

import copy
import http.client
import json
import random
import ssl
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PODS_IN_A_WORLD = 18
CORE, STORAGE, RESOURCE = "/api/v1", "/apis/storage.k8s.io/v1", "/apis/resource.k8s.io/v1"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
APPS = ["red", "green", "blue"]


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.name = f"w{seed}"
        self.host, self.zone = f"{self.name}-host", f"{self.name}-zone"
        self.namespaces = [f"{self.name}-{index}" for index in range(2)]
        self.driver, self.gpus = f"disks.{self.name}.test", f"gpu.{self.name}.test"
        context = ssl.create_default_context(cafile="rig/server.crt")
        self.server = http.client.HTTPSConnection("127.0.0.1", 6443, context=context)
        self.token = Path("rig/token").read_text().strip()
        self.shared_claims = {}
        self.story = []

    def ask(self, method, path, body=None):
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": form}
        self.server.request(method, path, body and json.dumps(body), headers)
        response = self.server.getresponse()
        answer = json.load(response)
        assert response.status < 300 or response.status == 404 and method != "POST", answer
        return answer if response.status < 300 else None

    def create(self, path, name, labels=None, **fields):
        self.story.append((name, labels, fields))
        self.ask("POST", path, {"metadata": {"name": name, "labels": labels}, **fields})

    def wait(self, path, test, seconds=40):
        deadline = time.monotonic() + seconds
        while not (outcome := test(self.ask("GET", path))) and time.monotonic() < deadline:
            time.sleep(0.1)
        return outcome

    def sometimes(self, chance):
        return self.random.random() < chance

    def build(self):
        for index, name in enumerate(self.namespaces):
            self.create(f"{CORE}/namespaces", name, {self.name: str(index)})
        waits = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
        self.create(f"{STORAGE}/storageclasses", self.name, **waits)
        selectors = [{"cel": {"expression": f"device.driver == '{self.gpus}'"}}]
        self.create(f"{RESOURCE}/deviceclasses", self.name, spec={"selectors": selectors})
        self.nodes = [f"{self.name}-n{index}" for index in range(self.random.randint(3, 6))]
        for name in self.nodes:
            self.add_node(name)
        for index in range(3):
            self.add_volume(f"{self.name}-free{index}", self.name, self.host, self.random.choice(self.nodes))
        for index in range(4):
            name, namespace = f"{self.name}-bound{index}", self.namespaces[index % 2]
            mode = "ReadWriteOncePod" if index == 3 else "ReadWriteOnce"
            self.add_volume(name, "", self.zone if index else "", self.random.choice("abc"), mode)
            path = f"{CORE}/namespaces/{namespace}/persistentvolumeclaims"
            self.create(path, name, spec=self.claim("", mode) | {"volumeName": name})
            assert self.wait(f"{path}/{name}", lambda claim: claim["status"]["phase"] == "Bound")
            self.shared_claims.setdefault(namespace, []).append(name)

    def add_node(self, name):
        pick = self.random.choice
        labels = {"world": self.name, self.host: name, "disk": pick(["ssd", "hdd"])}
        if self.sometimes(0.9):
            labels[self.zone] = pick("abc")
        size = {"cpu": str(pick([4, 8, 16])), "pods": str(pick([4, 30])), f"only.test/{name}": "100"}
        taints = [{"key": "special", "effect": pick(["NoSchedule", "PreferNoSchedule"])}] * self.sometimes(0.3)
        status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
        spec = {"taints": taints, "unschedulable": self.sometimes(0.1)}
        self.create(f"{CORE}/nodes", name, labels, spec=spec, status=status)
        driver = {"name": self.driver, "nodeID": name, "allocatable": {"count": pick([1, 1, 2])}}
        self.create(f"{STORAGE}/csinodes", name, spec={"drivers": [driver]})
        devices = [
            {
                "name": f"d{index}",
                "attributes": {"board": {"int": pick([0, 1])}, "version": {"version": pick(["7.5.0", "9.0.0"])}},
                "capacity": {"memory": {"value": pick(["16Gi", "80Gi"])}},
            }
            for index in range(pick([0, 1, 2, 3]))
        ]
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": self.gpus, "nodeName": name, "pool": pool, "devices": devices}
        self.create(f"{RESOURCE}/resourceslices", name, spec=spec)

    def add_volume(self, name, storage_class, key, value, mode="ReadWriteOnce"):
        spec = {"storageClassName": storage_class, "accessModes": [mode], "capacity": {"storage": "1Gi"}}
        spec["csi"] = {"driver": self.driver, "volumeHandle": name}
        if key:
            spec["nodeAffinity"] = {"required": self.on_nodes(key, "In", value)}
        self.create(f"{CORE}/persistentvolumes", name, spec=spec)

    def claim(self, storage_class, mode="ReadWriteOnce"):
        return {"storageClassName": storage_class, "accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}

    def on_nodes(self, key, operator, value):
        return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]}]}

    def term(self, own):
        pick = self.random.choice
        rule = {"key": "app", "operator": pick(["In", "In", "In", "NotIn"]), "values": [pick([own, *APPS])]}
        return {"topologyKey": pick([self.host, self.zone]), "labelSelector": {"matchExpressions": [rule]}}

    def affinity_term(self, own):
        by_label = {"namespaceSelector": {"matchLabels": {self.name: self.random.choice("01")}}}
        return self.term(own) | self.random.choice([{}, {}, {"namespaces": self.namespaces}, by_label])

    def spread(self, own, key):
        pick = self.random.choice
        constraint = self.term(own) | {"topologyKey": key, "maxSkew": pick([1, 1, 2])}
        policies = {"nodeAffinityPolicy": pick(["Honor", "Ignore"]), "nodeTaintsPolicy": pick(["Honor", "Ignore"])}
        if self.sometimes(0.2):
            return constraint | {"whenUnsatisfiable": "ScheduleAnyway"}
        return constraint | policies | {"whenUnsatisfiable": "DoNotSchedule", "minDomains": pick([1, 1, 3])}

    def device_claim(self):
        pick = self.random.choice
        expressions = [
            f"device.capacity['{self.gpus}'].memory.isGreaterThan(quantity('32Gi'))",
            f"cel.bind(own, device.attributes['{self.gpus}'], own.version.compareTo(semver('8.0.0')) >= 0)",
        ]

        def request(counts):
            selectors = [{"cel": {"expression": pick(expressions)}}] * self.sometimes(0.4)
            count = pick(counts)
            amount = {"allocationMode": "All"} if count == "all" else {"count": count}
            return {"deviceClassName": self.name, "selectors": selectors} | amount

        # kube-scheduler 1.34 refuses an alternative for all devices that the API says it should take.
        alternatives = [request([1, 2]) | {"name": name} for name in ("best", "next")]
        requests = [{"name": "gpu"} | pick([{"exactly": request([1, 1, 2, "all"])}, {"firstAvailable": alternatives}])]
        constraints = [{"matchAttribute": f"{self.gpus}/board"}] * self.sometimes(0.3)
        return {"devices": {"requests": requests, "constraints": constraints}}

    def random_pod(self, namespace):
        """Returns its labels, its spec, and the claims that are its alone."""
        pick = self.random.choice
        app = pick(APPS)
        container = {"name": "main", "image": "none", "resources": {"limits": {"cpu": pick(["500m", "1", "3"])}}}
        spec = {"containers": [container], "nodeSelector": {"world": self.name}, "affinity": {}, "volumes": []}
        claims = {}
        if self.sometimes(0.2):
            spec["affinity"]["nodeAffinity"] = {REQUIRED: self.on_nodes("disk", pick(["In", "NotIn"]), "ssd")}
        for kind in ("podAffinity", "podAntiAffinity"):
            if self.sometimes(0.25):
                spec["affinity"][kind] = {REQUIRED: [self.affinity_term(app) for _ in range(pick([1, 1, 2]))]}
        spec["topologySpreadConstraints"] = [
            self.spread(app, key) for key in (self.host, self.zone) if self.sometimes(0.25)
        ]
        keys = ("special", "node.kubernetes.io/unschedulable")
        spec["tolerations"] = [{"key": key, "operator": "Exists"} for key in keys if self.sometimes(0.3)]
        if self.sometimes(0.2):
            address = pick(["", "127.0.0.1", "127.0.0.2"])
            container["ports"] = [{"containerPort": 80, "hostPort": 80, "hostIP": address}]
        if self.sometimes(0.25):
            shared = {"claimName": pick(self.shared_claims[namespace])}
            spec["volumes"].append({"name": "shared", "persistentVolumeClaim": shared})
        if self.sometimes(0.1):
            disk = {"targetPortal": "nowhere", "iqn": "iqn.2001-04.test:one", "lun": 0, "readOnly": self.sometimes(0.5)}
            spec["volumes"].append({"name": "inline", "iscsi": disk})
        if self.sometimes(0.15):
            claims[f"{CORE}/namespaces/{namespace}/persistentvolumeclaims"] = self.claim(self.name)
        if self.sometimes(0.2):
            claims[f"{RESOURCE}/namespaces/{namespace}/resourceclaims"] = self.device_claim()
        return {"app": app}, spec, claims

    def submit(self, pods, name, labels, spec, claims):
        spec = copy.deepcopy(spec)
        for path, claim in claims.items():
            self.create(path, name, spec=claim)
            if path.startswith(CORE):
                spec["volumes"].append({"name": "own", "persistentVolumeClaim": {"claimName": name}})
            else:
                spec["resourceClaims"] = [{"name": "own", "resourceClaimName": name}]
        # Claims and pods reach a scheduler by different watches.
        time.sleep(0.3 * bool(claims))
        self.create(pods, name, labels, spec=spec)

    def take_back(self, pods, name, claims):
        self.ask("DELETE", f"{pods}/{name}?gracePeriodSeconds=0")
        for path in claims:
            volume = self.ask("DELETE", f"{path}/{name}")["spec"].get("volumeName") if path.startswith(CORE) else None
            self.ask("DELETE", f"{path}/{name}")
            assert self.wait(f"{path}/{name}", lambda claim: claim is None)
            if volume:
                path = f"{CORE}/persistentvolumes/{volume}"
                self.ask("PATCH", path, {"spec": {"claimRef": None}})
                assert self.wait(path, lambda own: own["status"]["phase"] == "Available")

    def try_pod(self, index):
        namespace = self.random.choice([*self.namespaces, self.namespaces[0]])
        pods = f"{CORE}/namespaces/{namespace}/pods"
        labels, spec, claims = self.random_pod(namespace)
        self.submit(pods, f"ours{index}", labels, spec | {"schedulerName": "ebbtide"}, claims)
        ours = self.wait(f"{pods}/ours{index}", verdict)
        self.take_back(pods, f"ours{index}", claims)

        twin = copy.deepcopy(spec)
        is_bound = ours in self.nodes
        if is_bound:
            twin["containers"][0]["resources"]["limits"][f"only.test/{ours}"] = "1"
        self.submit(pods, f"twin{index}", labels, twin, claims)
        # Its first refusal may be for the pod that has just been taken back.
        self.wait(f"{pods}/twin{index}", lambda pod: pod["spec"].get("nodeName"), 20 if is_bound else 0.5)
        theirs = self.wait(f"{pods}/twin{index}", verdict)
        story = "\n".join(json.dumps(line) for line in self.story)
        assert ours and theirs and (theirs in self.nodes) == is_bound, f"{story}\nebbtide: {ours}\nits peer: {theirs}"

        # The pods that stay are of both schedulers.
        becomes_ours = self.sometimes(0.5) and not claims
        if becomes_ours or not is_bound:
            self.take_back(pods, f"twin{index}", claims)
        if becomes_ours and is_bound:
            self.create(pods, f"stays{index}", labels, spec=spec | {"schedulerName": "ebbtide", "nodeName": ours})
        return "bound" if is_bound else "refused"


def verdict(pod):
    """Its node, or why it has none, once that is known."""
    conditions = pod["status"].get("conditions", [])
    said = [own["message"] for own in conditions if own.get("reason") not in (None, "Preparing")]
    return pod["spec"].get("nodeName") or "".join(said)


def play(seed):
    world = World(seed)
    world.build()
    return Counter(world.try_pod(index) for index in range(PODS_IN_A_WORLD))


with ThreadPoolExecutor(12) as pool:
    total = sum(pool.map(play, range(*map(int, sys.argv[1:]))), Counter())
print(dict(total))
assert min(total["bound"], total["refused"]) > total.total() / 8, "the pods are too easy or too hard"
