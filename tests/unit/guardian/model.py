"""A node with three synthetic MIG cards under the real ledger, and the Node and settings that a preview reads."""

import json
from dataclasses import replace
from datetime import UTC, datetime

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import products, settings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.geometry import Placed
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.names import MIG_LABEL, SLICING_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import Gpu
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient

from gpufleet.guardian.cdi import Coverage
from gpufleet.guardian.cpu_work import CpuWork
from gpufleet.guardian.demands import Demands
from gpufleet.guardian.ledger import Ledger
from gpufleet.guardian.nvml import Facts, Instance, Reading
from gpufleet.guardian.offers import Clock, Terms
from gpufleet.guardian.policy import Policy
from gpufleet.guardian.processes import Process
from gpufleet.guardian.reshapes import Outcome
from gpufleet.guardian.tenancy import Holding, Job, Tenancy
from gpufleet.guardian.views import View

ADDRESS = {f"GPU-{letter}": f"0000:0{number}:00.0" for number, letter in enumerate("abc", 1)}
A, B, C = ADDRESS
AMPERE, HOPPER = 8, 9
PROFILES = products.profiles_for("10de:20b0")
HALVES = (Placed(0, 4, "3g.20gb"), Placed(4, 4, "3g.20gb"))
ODD = (Placed(2, 2, "2g.10gb"), Placed(6, 1, "1g.5gb"))


class Model(KubeClient):
    """`layouts` is the truth. Its cards list their profiles only while MIG is on, as under some drivers."""

    def __init__(self, layouts=(), generation=AMPERE, device="20b0"):
        self.layouts, self.generation, self.device = dict.fromkeys(ADDRESS) | dict(layouts), generation, device
        self.demands, self.terms, self.used, self.broken = Demands(), Terms(Policy(quiet=0)), set(), set()
        self.held, self.evicted, self.touched = [], [], []
        self.now = self.loads = 0
        self.ledger = Ledger(Settings("gpu-1"), {}, {})
        self.run()

    def restart(self):
        lasting, shapes = json.loads(json.dumps([self.ledger.cutter.record(), self.ledger.shapes.record()]))
        self.ledger = Ledger(Settings("gpu-1"), {}, lasting, shapes)
        self.run()

    def reload_driver(self):
        self.loads, self.held = self.loads + 1, []
        for uuid, layout in self.layouts.items():
            self.layouts[uuid] = () if layout is not None and self.generation == AMPERE else None
        self.restart()

    def ask(self, **demands):
        self.demands = replace(self.demands, **demands)
        self.run()

    def keep(self, *uuids):
        self.terms = Terms(Policy(quiet=0, keep=uuids))
        self.run()

    def vacancies(self):
        found = ((name, one) for name, listed in self.view.devices.items() for one in listed if "nvidia" in name)
        return [(name, one.id) for name, one in found if one.vacant and one.healthy and not one.refusal]

    def start_pod(self, resource, device):
        self.held.append(Holding(resource, device, Job("team", f"pod-{self.now}", f"uid-{self.now}")))
        self.run(1)

    def run(self, passes=8):
        for _ in range(passes):
            self.now += 10
            verdicts, ledger = self._decide(), self.ledger
            progress = ledger.reshapes.progress(verdicts, ledger.cut)
            self.view = View(verdicts, None, self.demands, ledger.cut, progress, None, "", CpuWork())
            self.annotations = self.view.annotations
            orders = ledger.orders(verdicts, self.view.spent, self.demands.sharing.mig_evict)
            ended = [job for job, order in orders.items() if order.reason]
            self.evicted += map(str, ended)
            self.held = [holding for holding in self.held if holding.job not in ended]
            if tasks := ledger.begin_reshapes(verdicts, self.now):
                assert ledger.reshapes.allowed(verdicts, ledger.cut) == list(tasks)
                self.touched += [task.facts.uuid for task in tasks]
                self.layouts |= {task.facts.uuid: task.layout for task in tasks if task.facts.uuid not in self.broken}
                outcomes = {t.address: Outcome("is broken." * (t.facts.uuid in self.broken)) for t in tasks}
                ledger.reshapes.end(outcomes, self.now)

    def _decide(self):
        gpus = [
            Gpu(address, "10de", self.device, "030200", "nvidia", None, None, False) for address in ADDRESS.values()
        ]
        self.ledger.cards.see_bus(gpus, self.now, True)
        minors = {}
        for minor, (card, (uuid, layout)) in enumerate(zip(self.ledger.cards.all(), self.layouts.items(), strict=True)):
            card.binding, on = f"load {self.loads}", layout is not None
            made = [Instance(f"MIG-{uuid}-{p.start}", p.profile, p.start, p.size, p.start, 0) for p in layout or ()]
            facts = Facts(uuid, "A100", minor, 1, self.generation, 0, True, on, on, PROFILES * on, tuple(made))
            processes = (Process(1, "train"),) * (uuid in self.used)
            self.ledger.see_reading(Reading(card.address, facts, asked=self.now), processes, self.now)
            minors |= dict.fromkeys([uuid, *(one.uuid for one in made)], minor)
        known = ([], frozenset(minors.values()), Tenancy(tuple(self.held)), Coverage(minors), self.terms)
        return self.ledger.decide(*known, Clock(self.now, datetime.now(UTC)), self.demands, ())

    def node(self):
        labels = {SLICING_LABEL: self.demands.slicing_label, MIG_LABEL: self.demands.mig_label}
        labels = {key: name for key, name in labels.items() if name}
        return {"metadata": {"name": "gpu-1", "labels": labels, "annotations": self.annotations}}

    def request(self, method, path, body=None):
        """As the API server. The guardian hears of a write at its next pass."""
        if method == "GET" and path == settings.PATH:
            return self.demands.sharing.to_object()
        if method == "GET":
            return {"items": [self.node()]} if path.endswith("nodes") else self.node()
        if method == "PUT":
            self.demands = replace(self.demands, sharing=settings.Settings.from_object(body), revision=str(self.now))
        else:
            fields = {SLICING_LABEL: "slicing_label", MIG_LABEL: "mig_label"}
            self.demands = replace(self.demands, **{fields[k]: v for k, v in body["metadata"]["labels"].items()})
        return {}
