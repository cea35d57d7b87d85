"""Answers kubelet's requests for devices, from the main loop's last decision.

Kubelet lists a pod only some time after it has given it a device. Until then a promise stands in for that pod, so that
no decision takes the device for unused.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

SLICE = "::"
# For a pod that kubelet turned away after all, and will never list.
PROMISE_SECONDS = 5
DECISION_SECONDS = 2
# Kubelet gives up after 30 seconds, and then tries again.
START_SECONDS = 28
NOT_LEFT = "another pod has yet to leave the card"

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
    packed: bool = False
    """A container may have several slices of its card."""
    more: tuple[str, ...] = ()
    """Further slices of that card, alike in all but their ids. A card may have tens of thousands."""

    @property
    def ids(self) -> tuple[str, ...]:
        return self.id, *self.more

    @property
    def count(self) -> int:
        return 1 + len(self.more)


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
        """Different cards, of the lowest rank, with the fewest slices in use. Or else as few cards as can be."""
        free, load, usable = set(available).difference(required), Counter[str](), defaultdict[str, list[str]](list)
        devices = sorted(self._devices.get(resource, ()), key=lambda device: device.rank)
        for device in devices:
            ids = [name for name in device.ids if name in free]
            load[unit_of(device.id)] += device.count - len(ids)
            # A withheld card is still healthy for a moment after its job has ended. Kubelet must not pick that one.
            if ids and not device.refusal and not (device.alone and size > 1):
                usable[unit_of(device.id)] += ids
        ranks, begun = {unit_of(device.id): device.rank for device in devices}, set(map(unit_of, required))
        wanted = size - len(required)

        def fit(unit: str) -> tuple[int, ...]:
            """The fullest card that has room for all, or else the emptiest first."""
            room = len(usable[unit])
            return unit not in begun, room < wanted, ranks[unit], room if room >= wanted else -room

        if packed := {unit_of(device.id) for device in devices if device.packed}.intersection(usable):
            chosen = [
                name for unit in sorted(usable, key=fit) for name in usable[unit][: None if unit in packed else 1]
            ]
        else:
            units = sorted(usable, key=lambda unit: (ranks[unit], load[unit]))
            chosen = [usable[unit][0] for unit in units if unit not in begun]
        return [*required, *chosen][:size]

    def allocate(self, resource: str, ids: Sequence[str]) -> list[str]:
        """The CDI names. It returns once a decision has taken this in, so that the next request meets the effect."""

        def has_surplus() -> bool:
            return any(device.surplus for device in self._find(resource, ids))

        with self._state:
            if has_surplus():
                # Kubelet knows that pods have ended, which may have made room.
                self._ask_kubelet()
                self._state.wait_for(lambda: not has_surplus(), DECISION_SECONDS)
            devices, asked = self._find(resource, ids), Counter(map(unit_of, ids))
            for name, device in zip(ids, devices, strict=True):
                if refusal := device.refusal or _too_many(device, asked):
                    raise AllocationRefused(f"{resource} {name}: {refusal}")
            self._promise(resource, ids)
            self._state.wait_for(self._is_current, DECISION_SECONDS)
        return list(dict.fromkeys(device.cdi_name for device in devices))

    def start(self, resource: str, ids: Sequence[str]) -> None:
        """Returns when a container may start with these devices."""
        wanted = set(ids)

        def devices() -> list[Device]:
            return [device for device in self._devices.get(resource, ()) if not wanted.isdisjoint(device.ids)]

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
        self._promises |= dict.fromkeys(((resource, name) for name in ids), time.monotonic())
        self._serial += 1
        self._decide()
        self._ask_kubelet()

    def _find(self, resource: str, ids: Sequence[str]) -> list[Device]:
        """Kubelet may not have heard yet that a slice has been renumbered. One that nobody has is as good."""
        devices = self._devices.get(resource, ())
        listed = {name: device for device in devices for name in device.ids}
        vacant = {unit_of(device.id): device for device in devices if device.vacant and not device.refusal}
        unknown = Device("", "", refusal="this node has no such device")
        return [listed.get(name) or vacant.get(unit_of(name), unknown) for name in ids]


def _too_many(device: Device, asked: Counter[str]) -> str:
    """`asked` counts a container's slices by their cards."""
    if device.alone and asked.total() > 1:
        return f"a container may ask for one slice of a shared card, and this one asks for {asked.total()}"
    if not device.packed and asked[unit_of(device.id)] > 1:
        return f"the container asks for {asked.total()} GPUs, and this node has free slices on fewer cards than that"
    return ""
