"""The cluster's side of a switch. It needs no more than the kubelet's credential, which is all that a lent node has."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from importlib.util import find_spec

from ....base.errors import FleetError
from ....base.waiting import wait_until
from ....kube.client import Json, KubeClient
from ....kube.errors import ApiRefused, Conflict, NotFound
from ....kube.paths import PODS
from ....nodes import drain, holds, resources
from ....nodes.drain import Work
from ....nodes.kubevirt_handlers import comes_with_a_card
from ....nodes.vfio import passthrough_states, permitted
from ....nodes.vfio.passthrough_states import Passthrough, PassthroughCard
from ...engine import stored
from ...engine.k3s_layout import UNITS as K3S
from ...engine.layout import PYTHON
from ...engine.names import joined_name
from ...engine.system import Host
from ...engine.systemd import unit_state
from ..guardian import settings as guardian_settings
from ..guardian.settings import CONFIG, Settings
from ..guardian.status import live_status
from .cards import Bus, Card

BY = "gpu-mode"
NAMESPACE, HANDLER_SELECTOR = "kubevirt", "kubevirt.io=virt-handler"
COUNT_SECONDS, HANDLER_SECONDS, OFFER_SECONDS = 60, 180, 90
# The host's runtime may be another release's, so this needs only the library. Kubelet's file has no aliases.
_TO_JSON = """
import json, sys, yaml
text = open(sys.argv[1]).read()
assert not any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text))
json.dump(yaml.safe_load(text), sys.stdout)
""".strip()


class Node:
    def __init__(self, host: Host, settings: Settings, api: KubeClient) -> None:
        self.name, self.api = settings.node_name, api
        self._host, self._settings = host, settings
        self._path = f"/api/v1/nodes/{self.name}"

    def read(self) -> Json:
        return holds.get_node(self.api, self.name)

    def hold(self, reason: str) -> None:
        """A hold of this name that an admin placed serves as well, and stays theirs."""
        if not self.is_held_by_anyone():
            holds.place(self.api, self.name, holds.MODE_SWITCH, BY, reason[: holds.LONGEST_REASON])

    def is_held(self) -> bool:
        return (hold := self._hold()) is not None and hold["by"] == BY

    def is_held_by_anyone(self) -> bool:
        return self._hold() is not None

    def lift(self) -> None:
        if self.is_held():
            holds.lift(self.api, self.name, holds.MODE_SWITCH)

    def work(self) -> list[Work]:
        return drain.list_work(self.api, self.name)

    def given(self, bus: Bus, card: Card, work: Sequence[Work]) -> list[Work]:
        """The work that kubelet has given this card, or a part of it. It need not have opened it yet."""
        watched = (live_status(self._host) or {}).get("cards", [])
        named = {pod for each in watched if each["address"] == card.address for pod in each["pods"]}
        groups = {str(group) for group in bus.groups(card)}
        allocations = self._allocations()

        def has_it(item: Work) -> bool:
            return f"{item['namespace']}/{item['pod']}" in named or any(
                (card.uuid and card.uuid in device)
                or (device in groups and (item["kind"] == "vm" or resource.startswith(resources.VM_PREFIX)))
                for uid, resource, device in allocations
                if uid == item["uid"]
            )

        return [item for item in work if has_it(item)]

    def awaiting_cards(self) -> list[Work]:
        """The scheduler has sent it here, and kubelet has not given it its cards yet."""
        starting = [item for item in self.work() if item["gpus"] and item["state"] == "starting"]
        served = {uid for uid, _, _ in self._allocations()}
        return [item for item in starting if item["uid"] not in served]

    def pod_name(self, uid: str) -> str:
        pods = self._pods(PODS, "")
        return next((f"{pod['namespace']}/{pod['name']}" for pod in pods if pod["uid"] == uid), uid)

    def withdraw_from_pods(self) -> None:
        """For while the guardian is stopped."""
        self._cap(lambda name: 0 if resources.may_be_card(name) or name.startswith(resources.RESERVED_PREFIX) else None)

    def refresh_kubevirt(self, state: Passthrough, models: Collection[str]) -> bool:
        """For when cards of these models have changed mode. Says whether anything will offer them to VMs."""
        entries = []
        with suppress(ApiRefused):
            entries = permitted.read(self.api)
        offered = all(permitted.is_ours_to_offer(entries, model) for model in models) or self._restart_handler()
        counts = _for_vms(state["cards"])
        self._cap(lambda resource: counts[resource] if resource.startswith(resources.VM_PREFIX) else None)
        return offered

    def _restart_handler(self) -> bool:
        """It looks at the bus only as it starts. Running VMs outlive it. Says whether one runs or will."""
        folder = f"/api/v1/namespaces/{NAMESPACE}/pods"

        def handlers() -> dict[str, str]:
            return {pod["uid"]: pod["name"] for pod in self._pods(folder, HANDLER_SELECTOR)}

        former = handlers()
        for uid, name in former.items():
            with suppress(NotFound, Conflict):
                self.api.request("DELETE", f"{folder}/{name}", {"preconditions": {"uid": uid}})
        if former and not wait_until(lambda: former.keys().isdisjoint(handlers()), HANDLER_SECONDS):
            pods = ", ".join(f"{NAMESPACE}/{name}" for name in former.values())
            raise FleetError(f"KubeVirt's pod {pods} did not end within {HANDLER_SECONDS} seconds.")
        return bool(former) or comes_with_a_card(self.api, self.read())

    def unoffered(self, state: Passthrough) -> list[str]:
        """The resources for VMs that the Node still lacks after a wait."""
        counts = _for_vms([card for card in state["cards"] if not card["kept"]])

        def missing() -> list[str]:
            listed = self._allocatable()
            return [resource for resource, count in counts.items() if listed.get(resource, 0) < count]

        return [] if wait_until(lambda: not missing(), OFFER_SECONDS, interval=0.5) else missing()

    def publish(self, state: Passthrough) -> None:
        if not passthrough_states.is_newer(self.read()):
            annotations = {passthrough_states.ANNOTATION: passthrough_states.text(state)}
            self.api.patch(self._path, {"metadata": {"annotations": annotations}})

    def _hold(self) -> holds.Hold | None:
        return holds.of(self.read(), holds.MODE_SWITCH)

    def _pods(self, folder: str, labels: str) -> list[Json]:
        found = self.api.list(folder, fieldSelector=f"spec.nodeName={self.name}", labelSelector=labels)
        return [pod["metadata"] for pod in found]

    def _allocatable(self) -> dict[str, int]:
        listed = self.read().get("status", {}).get("allocatable") or {}
        return {name: int(count) if count.isdigit() else 1 for name, count in listed.items() if resources.is_gpu(name)}

    def _cap(self, most: Callable[[str], int | None]) -> None:
        """Write what kubelet would up to ten seconds later, and see that it stands."""
        excess: dict[str, str] = {}

        def stands() -> bool:
            excess.clear()
            for resource, count in self._allocatable().items():
                if (limit := most(resource)) is not None and count > limit:
                    excess[resource] = str(limit)
            if excess:
                self.api.patch(f"{self._path}/status", {"status": {"allocatable": excess}})
            return not excess

        if not wait_until(stands, COUNT_SECONDS):
            raise FleetError(f"Node {self.name} goes on counting {', '.join(excess)}. Look for another device plugin.")

    def _allocations(self) -> list[tuple[str, str, str]]:
        """A pod's UID, a resource and a device, from kubelet's own file. It also lists pods that have ended."""
        text = self._host.read(f"{self._settings.plugin_dir}/kubelet_internal_checkpoint")
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            return [
                (entry["PodUID"], entry["ResourceName"], device)
                for entry in json.loads(text or "")["Data"]["PodDeviceEntries"] or []
                for devices in entry["DeviceIDs"].values()
                for device in devices
            ]
        return []


def membership(host: Host) -> Settings | None:
    """None on a machine that is in no cluster."""
    if host.read(CONFIG) or host.exists(CONFIG + stored.COPY):
        return guardian_settings.read(host.path(CONFIG))
    return Settings(name) if (name := joined_name(host)) else None


def connect(host: Host, settings: Settings) -> Node:
    config = None
    if not find_spec("yaml"):
        parsed = host.run(PYTHON, "-Ic", _TO_JSON, settings.kubeconfig)
        if not parsed.ok:
            raise FleetError(f"The kubeconfig {settings.kubeconfig} cannot be read.")
        config = json.loads(parsed.out)
    node = Node(host, settings, KubeClient(host.path(settings.kubeconfig), config=config))
    node.read()
    return node


def kubelet_runs(host: Host) -> bool:
    units = (*K3S.values(), "kubelet.service")
    return any(unit_state(host, unit).activity not in ("inactive", "failed") for unit in units)


def _for_vms(cards: Sequence[PassthroughCard]) -> Counter[str]:
    """KubeVirt names a device by its IOMMU group, so cards of one kind in one group count once."""
    devices = {(card["pci_id"], card["iommu_group"]) for card in cards if card["mode"] == "vfio"}
    return Counter(resources.for_vms(pci_id) for pci_id, _ in devices)
