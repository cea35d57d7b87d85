"""Answers kubelet's requests for devices, from the main loop's last decision.

Kubelet lists a pod only some time after it has given it a device. Until then a promise stands in for that pod, so that
no decision takes the device for unused.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

SLICE = "::"
# For a pod that kubelet turned away after all, and will never list.
PROMISE_SECONDS = 5
DECISION_SECONDS = 2
# Kubelet gives up after 30 seconds, and then tries again.
START_SECONDS = 28

Key = tuple[str, str]
"""A resource name and a device's id."""


class AllocationRefused(FleetError):
    pass


@dataclass(frozen=True)
class Device:
    id: str
    cdi_name: str
    numa_node: int | None = None
    refusal: str = ""
    """Why it must not be given out. Empty if it may be."""
    healthy: bool = True
    may_start: bool = True
    """Whether a container that already has it may start again."""
    wait: str = ""
    """What such a container has to wait for."""
    rank: int = 0
    """Devices of a lower rank are given out first."""
    alone: bool = False
    """A container that gets it may ask for no other."""
    surplus: bool = False
    """It is listed only for the pod that has it."""
    vacant: bool = False


def unit_of(device: str) -> str:
    """The UUID of the card or MIG instance."""
    return device.partition(SLICE)[0]


class Allocator:
    def __init__(self, decide: Callable[[], None], ask_kubelet: Callable[[], None]) -> None:
        self._decide, self._ask_kubelet = decide, ask_kubelet
        self._state = threading.Condition()
        self._devices: Mapping[str, Sequence[Device]] = {}
        self._promises: dict[Key, float] = {}
        self._serial = self._decided = 0
        self._closed = False

    def promises(self) -> tuple[int, frozenset[Key]]:
        """Read them before kubelet's account, which replaces them. The number is for `publish`."""
        with self._state:
            return self._serial, frozenset(self._promises)

    def publish(self, devices: Mapping[str, Sequence[Device]], serial: int) -> None:
        with self._state:
            self._devices, self._decided = devices, serial
            self._state.notify_all()

    def settle(self, asked: float, listed: Collection[Key]) -> None:
        """Kubelet, asked at that time, listed pods for these devices."""
        with self._state:
            before = len(self._promises)
            self._promises = {
                key: made
                for key, made in self._promises.items()
                if asked <= made + (0 if key in listed else PROMISE_SECONDS)
            }
            if len(self._promises) != before:
                self._decide()

    def close(self) -> None:
        with self._state:
            self._closed = True
            self._state.notify_all()

    def prefer(self, resource: str, available: Collection[str], required: Sequence[str], size: int) -> list[str]:
        """Different cards, of the lowest rank, with the fewest slices in use."""
        devices, free = self._devices.get(resource, ()), set(available)
        load = Counter(unit_of(device.id) for device in devices if device.id not in free)
        # A withheld card is still healthy for a moment after its job has ended. Kubelet must not pick that one.
        usable = [device for device in devices if device.id in free and not device.refusal]
        chosen = {unit_of(name): name for name in required}
        for device in sorted(usable, key=lambda device: (device.rank, load[unit_of(device.id)])):
            chosen.setdefault(unit_of(device.id), device.id)
        return list(dict.fromkeys([*required, *chosen.values()]))[:size]

    def allocate(self, resource: str, ids: Sequence[str]) -> list[str]:
        """The CDI names. It returns once a decision has taken this in, so that the next request meets the effect."""
        with self._state:
            if any(self._find(resource, name).surplus for name in ids):
                # Kubelet knows that pods have ended, which may have made room.
                self._ask_kubelet()
                self._state.wait_for(lambda: not any(self._find(resource, n).surplus for n in ids), DECISION_SECONDS)
            devices = [self._find(resource, name) for name in ids]
            for device in devices:
                if refusal := device.refusal or _too_many(device, ids):
                    raise AllocationRefused(f"{resource} {device.id}: {refusal}")
            self._promise(resource, ids)
            self._state.wait_for(self._is_current, DECISION_SECONDS)
        return [device.cdi_name for device in devices]

    def start(self, resource: str, ids: Sequence[str]) -> None:
        """Returns when a container may start with these devices."""

        def devices() -> list[Device]:
            return [device for device in self._devices.get(resource, ()) if device.id in ids]

        def obstacle() -> str:
            for device in devices():
                if not device.may_start:
                    raise AllocationRefused(f"{resource} {device.id}: {device.refusal}")
            if self._closed or not self._is_current():
                return "the guardian is stopping or busy"
            return next((f"{resource} {device.id}: {device.wait}" for device in devices() if device.wait), "")

        with self._state:
            obstacle()
            self._promise(resource, ids)  # After a reboot, this is the only call that a pod causes.
            self._state.wait_for(lambda: self._closed or not obstacle(), START_SECONDS)
            if reason := obstacle():
                raise AllocationRefused(reason)

    def _is_current(self) -> bool:
        return self._decided >= self._serial

    def _promise(self, resource: str, ids: Iterable[str]) -> None:
        self._promises |= {(resource, name): time.monotonic() for name in ids}
        self._serial += 1
        self._decide()
        self._ask_kubelet()

    def _find(self, resource: str, name: str) -> Device:
        """Kubelet may not have heard yet that a slice has been renumbered. One that nobody has is as good."""
        slices = [device for device in self._devices.get(resource, ()) if unit_of(device.id) == unit_of(name)]
        vacant = [device for device in slices if device.vacant and not device.refusal]
        found = next((device for device in slices if device.id == name), None)
        if found is None and vacant:
            return replace(vacant[0], id=name)
        return found or Device(name, "", refusal="this node has no such device")


def _too_many(device: Device, ids: Sequence[str]) -> str:
    if device.alone and len(ids) > 1:
        return f"a container may ask for one slice of a shared card, and this one asks for {len(ids)}"
    if [unit_of(name) for name in ids].count(unit_of(device.id)) > 1:
        return f"the container asks for {len(ids)} GPUs, and this node has free slices on fewer cards than that"
    return ""
