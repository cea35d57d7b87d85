"""What the kernel does on a write to driver_override, bind, unbind or drivers_probe.

It follows Linux 6.12 as seen under QEMU, and for NVIDIA's module, nv-pci.c.
"""

from __future__ import annotations

import errno
import re
import threading
import time
from collections import defaultdict

from lab.guest.cards import kernel
from lab.guest.cards.machine import Machine
from lab.guest.cards.shape import Function
from lab.guest.cards.tree import VFIO

_OVERRIDE = re.compile(r"devices/([^/]+)/driver_override")


class Bus:
    """Paths are those below /sys/bus/pci."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._functions = {function.address: function for function in machine.shape.functions}
        self._device_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def show(self, path: str) -> str:
        if found := _OVERRIDE.fullmatch(path):
            return f"{self._machine.tree.override_of(self._function(found[1])) or '(null)'}\n"
        raise OSError(errno.EACCES, "Permission denied")

    def store(self, path: str, text: str) -> None:
        if text and (found := _OVERRIDE.fullmatch(path)):
            self._machine.tree.set_override(self._function(found[1]), text.partition("\n")[0])
        elif path == "drivers_probe":
            self._probe(self._function(text))
        elif found := re.fullmatch(r"drivers/([^/]+)/(bind|unbind)", path):
            (self._bind if found[2] == "bind" else self._unbind)(self._function(text), found[1])

    def _function(self, text: str) -> Function:
        if found := self._functions.get(text.removesuffix("\n")):
            return found
        raise OSError(errno.ENODEV, "No such device")

    def _probe(self, function: Function) -> None:
        machine = self._machine
        with self._device_locks[function.address], kernel.locked(machine):
            driver = next((name for name in machine.tree.drivers() if kernel.matches(machine, function, name)), None)
            if driver and not machine.tree.driver_of(function):
                if self._group_is_taken(function, driver):
                    raise OSError(errno.EINVAL, "Invalid argument")
                kernel.attach(machine, function, driver)

    def _bind(self, function: Function, driver: str) -> None:
        machine = self._machine
        if not kernel.matches(machine, function, driver):
            raise OSError(errno.ENODEV, "No such device")
        with self._device_locks[function.address], kernel.locked(machine):
            if machine.tree.driver_of(function) or self._group_is_taken(function, driver):
                raise OSError(errno.EBUSY, "Device or resource busy")
            kernel.attach(machine, function, driver)

    def _unbind(self, function: Function, driver: str) -> None:
        machine = self._machine
        with self._device_locks[function.address]:
            with kernel.locked(machine):
                if machine.tree.driver_of(function) != driver:
                    raise OSError(errno.ENODEV, "No such device")
                machine.tree.unbind(function)
            # The link has gone already, and the write stays in the kernel for as long as the card is held.
            while function.model and kernel.is_held(machine, function, driver):
                time.sleep(0.5)
            with kernel.locked(machine):
                kernel.release(machine, function, driver)

    def _group_is_taken(self, function: Function, driver: str) -> bool:
        return driver != VFIO and kernel.is_held(self._machine, function, VFIO)
