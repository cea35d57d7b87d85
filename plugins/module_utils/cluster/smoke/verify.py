"""Runs a few pods on a node, to see which card or instance each is given."""

from __future__ import annotations

import re
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypedDict

from ...base.errors import FleetError
from ...base.waiting import wait_until
from ...kube.client import Json, KubeClient
from ...kube.paths import PODS
from ...nodes import card_states
from ...nodes.drain import UNFINISHED
from ...nodes.holds import get_node
from ...nodes.resources import WHOLE
from ..capacity import availability, demand, supply
from ..capacity.availability import Availability, Units
from ..capacity.kinds import VM, kind_of
from ..sharing.offers import counted

LABEL = "gpufleet.io/verify"
USUAL_PODS = 4
# Should this process die, the pods end by themselves that long after its own time was up.
SPARE_SECONDS = 60
_CORDON = "node.kubernetes.io/unschedulable"
_END = "end of list"
_CUINIT = "cuInit gave"
# A shell cannot call a library, so an image without a whole Python shows only that the card is there.
_TRY_CUDA = f"""python3 -c 'import ctypes; print("{_CUINIT}", ctypes.CDLL("libcuda.so.1").cuInit(0))'"""
SCRIPT = f"nvidia-smi -L || exit; if python3 -c 'import ctypes' 2>/dev/null; then {_TRY_CUDA} || exit; fi; echo {_END}"
_STUCK = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")


class Seen(TypedDict):
    pod: str
    resource: str
    uuids: list[str]
    cuda_started: bool
    problem: str


class Trial:
    """The pods run side by side, so that they show how the slices are spread. With `held` they tolerate a cordon."""

    def __init__(self, api: KubeClient, namespace: str, node: str, held: bool = False) -> None:
        self._held = held
        check_namespace(namespace)
        self._api, self._namespace, self._node = api, namespace, get_node(api, node)
        self._name, self._id = self._node["metadata"]["name"], secrets.token_hex(3)
        self._path = f"/api/v1/namespaces/{namespace}/pods"
        self._ours = f"{self._path}?labelSelector={LABEL}%3D{self._id}"

    def counts(self, each: int | None = None) -> dict[str, int]:
        """How many pods for each resource. They take only what is free, and so displace nobody."""
        if self._node["spec"].get("unschedulable"):
            raise FleetError(f"{self._name} is paused, so no pod can start there. Resume it first.")
        free = self.free()
        if not free:
            causes = sorted({cause for units in self._found().resources.values() for cause in causes_of(units)})
            said = (f"{self._name} has no free GPU to try.", *map(availability.describe, causes))
            raise FleetError(f"{' '.join(said)} See `gpufleet node status {self._name}`.")
        if each and each > max(free.values()):
            raise FleetError(f"{self._name} has only {counted(free)} free. Ask for fewer pods.")
        return {resource: min(count, each or USUAL_PODS) for resource, count in free.items()}

    def free(self) -> dict[str, int]:
        """By resource, how many pods that ask for one would start."""
        found = self._found()
        return {name: min(units.available, found.places) for name, units in found.resources.items() if units.available}

    def _found(self) -> Availability:
        machine = supply.machine(self._node)
        if self._held:
            # The taints of a reboot go a moment after the node is ready, and the pod waits for that.
            machine = machine._replace(block="", taints=[])
        pods = self._api.list(PODS, fieldSelector=f"spec.nodeName={self._name},{UNFINISHED}")
        found = availability.of_node(machine, list(filter(None, map(demand.job, pods))))
        return found._replace(resources={name: units for name, units in found.resources.items() if kind_of(name) != VM})

    def run(self, counts: Mapping[str, int], image: str, seconds: int) -> list[Seen]:
        seen: dict[str, Seen] = {}
        finished: set[str] = set()

        def look() -> bool:
            pods = {pod["metadata"]["name"]: pod for pod in self._api.list(self._ours)}
            for name in seen.keys() - finished:
                if name not in pods:
                    seen[name]["problem"] = "It was deleted or evicted."
                if name not in pods or self._examine(pods[name], seen[name]):
                    finished.add(name)
            return len(finished) == len(seen)

        # A refusal, by a quota say, then leaves nothing to clean up.
        self._api.request(
            "POST", f"{self._path}?dryRun=All", self._pod(f"gpufleet-verify-{self._id}", min(counts), image, seconds)
        )
        try:
            for number, resource in enumerate(Counter(counts).elements()):
                name = f"gpufleet-verify-{self._id}-{number}"
                seen[name] = Seen(pod=name, resource=resource, uuids=[], cuda_started=False, problem="")
                self._api.request("POST", self._path, self._pod(name, resource, image, seconds + SPARE_SECONDS))
            wait_until(look, seconds, 0.5)
        finally:
            self._clean_up()
        self._judge(list(seen.values()))
        return list(seen.values())

    def _examine(self, pod: Json, seen: Seen) -> bool:
        """Whether there is no more to wait for."""
        status = pod["status"]
        state: Json = next((each["state"] for each in status.get("containerStatuses") or ()), {})
        ended = status.get("phase") in ("Succeeded", "Failed")
        if "running" in state or "terminated" in state:
            try:
                printed = self._api.pod_log(self._namespace, seen["pod"])
            except FleetError as error:
                seen["problem"] = f"Its log cannot be read. {error}"
                return False
            return read_output(printed, state.get("terminated", {}).get("message", ""), seen) or ended
        waiting: Json = state.get("waiting") or next(
            (c for c in status.get("conditions") or () if c.get("message")), {}
        )
        why = status if ended else waiting
        seen["problem"] = f"It has not started: {why.get('message') or why.get('reason') or 'no reason is given'}"
        return ended or waiting.get("reason") in _STUCK

    def _judge(self, seen: list[Seen]) -> None:
        cards = card_states.read(self._node) or ()
        offered = {device["uuid"]: device for card in cards for device in (card, *card["instances"])}
        uses = Counter(uuid for each in seen for uuid in each["uuids"])
        for each in seen:
            if each["problem"]:
                continue
            if len(each["uuids"]) != 1:
                each["problem"] = f"It asked for one device, and sees {len(each['uuids'])}."
            elif offered and (device := offered.get(uuid := each["uuids"][0])) is not None:
                if device["resource"] != each["resource"]:
                    each["problem"] = f"That device is not offered as {each['resource']}."
                elif uses[uuid] > device["replicas"]:
                    each["problem"] = f"{uses[uuid]} pods have that device, which has room for {device['replicas']}."
            elif offered:
                each["problem"] = "The node does not list that device."

    def _clean_up(self) -> None:
        with suppress(FleetError):
            self._api.request("DELETE", self._ours)
            if wait_until(lambda: not self._api.list(self._ours), SPARE_SECONDS):
                return
        fix = f"`kubectl delete pods -A -l {LABEL}={self._id}` removes them."
        raise FleetError(f"The trial's pods could not be removed. Check your rights and the node. {fix}")

    def _pod(self, name: str, resource: str, image: str, seconds: int) -> Json:
        container = {
            "name": "main",
            "image": image,
            "command": ["sh", "-c", f"trap exit TERM; {SCRIPT}; sleep {seconds} & wait"],
            "resources": {"limits": {resource: 1}},
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        spec = {
            "containers": [container],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": seconds,
            "terminationGracePeriodSeconds": 2,
            "automountServiceAccountToken": False,
            "securityContext": {"runAsNonRoot": True, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
            **placement(self._name, sorted({WHOLE, resource, *[_CORDON] * self._held})),
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": {LABEL: self._id}},
            "spec": spec,
        }


def causes_of(units: Units) -> list[str]:
    """Why none of them is available."""
    return [*["taken"] * bool(units.in_use), *units.reasons]


def read_output(printed: str, last_words: str, seen: Seen) -> bool:
    """Takes in what `SCRIPT` has printed, and says whether that is all."""
    found = re.findall(r"\(UUID: ((?:GPU|MIG)-[0-9a-f-]{36})\)", printed)
    # An instance is listed under its card.
    seen["uuids"] = [uuid for uuid in found if uuid.startswith("MIG-")] or found
    code = next(iter(re.findall(rf"^{_CUINIT} (\d+)$", printed, re.MULTILINE)), None)
    seen["cuda_started"] = code == "0"
    if _END in printed:
        seen["problem"] = "" if code in (None, "0") else f"CUDA cannot start in it: {_CUINIT} error {code}."
    else:
        last = "".join(printed.strip().splitlines()[-1:])[:200] or last_words
        what = "CUDA cannot be loaded" if "Traceback" in printed else "nvidia-smi did not succeed"
        seen["problem"] = f"{what}: {last[:300] or 'no output'}"
    return _END in printed


def check_namespace(namespace: str) -> None:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise FleetError(f"{namespace[:80]!r} is not a namespace's name. `kubectl get namespaces` lists them.")


def placement(node: str, tolerated: Sequence[str] = (WHOLE,)) -> Json:
    """Through the scheduler, so that a pause holds."""
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}},
        "tolerations": [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in tolerated],
    }
