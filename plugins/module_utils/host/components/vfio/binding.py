"""Moving PCI functions between drivers, by address.

The kernel does not fail the unbind of a device in use. It waits for good, and so do later binds of that device,
and on some kernels its `driver_override`. Each access is therefore made by a child process, which can be left behind.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import NamedTuple

from ....base.errors import FleetError
from ....base.waiting import wait_until
from ...engine.system import TIMED_OUT, Host, Result
from ...hardware.pci import DEVICES, bus_order, is_vfio

DRIVERS = "/sys/bus/pci/drivers"
PROBE = "/sys/bus/pci/drivers_probe"
VFIO_PCI = "vfio-pci"
# Whichever host driver the kernel picks, if any.
ANY = "*"
ACCESS_SECONDS, MODULE_SECONDS, NODE_SECONDS = 60, 120, 10
WRITER = """import os, sys
try:
    os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_TRUNC), sys.argv[2].encode() + b"\\n")
except OSError as error:
    sys.exit(error.strerror)
"""


class Binding(NamedTuple):
    driver: str | None
    override: str | None = None
    module: str | None = None
    """What to load for the driver, where the names differ: `xhci_hcd` comes from `xhci_pci`."""

    def is_met_by(self, driver: str | None) -> bool:
        if self.driver == ANY:
            return not is_vfio(driver)
        return driver == self.driver or (is_vfio(driver) and is_vfio(self.driver))


FOR_VMS = Binding(VFIO_PCI, VFIO_PCI)


class Stuck(FleetError):
    """The kernel has not answered. Only the holder's end or a reboot changes that."""


def driver_of(host: Host, address: str) -> str | None:
    return host.link_name(f"{DEVICES}/{address}/driver")


def read(host: Host, address: str) -> Binding:
    driver = driver_of(host, address)
    return Binding(driver, _override(host, address), host.link_name(f"{DRIVERS}/{driver}/module") if driver else None)


def moving(host: Host, wanted: Mapping[str, Binding]) -> list[str]:
    """The functions that are not on their wanted driver."""
    return sorted((name for name, goal in wanted.items() if not goal.is_met_by(driver_of(host, name))), key=bus_order)


def can_load(host: Host, driver: str) -> bool:
    return host.exists(f"{DRIVERS}/{driver}") or host.run("modprobe", "--dry-run", driver).ok


def rebind(host: Host, wanted: Mapping[str, Binding]) -> None:
    """Bring each function to its binding from any state, and read the result back."""
    if any(goal.driver == VFIO_PCI for goal in wanted.values()):
        _load(host, FOR_VMS)
    # First, so that no other driver takes a function while it has none.
    for address, goal in wanted.items():
        _write(host, f"{DEVICES}/{address}/driver_override", goal.override or "")
    addresses = moving(host, wanted)
    # A card's audio and USB parts depend on its first function.
    for address in reversed(addresses):
        _unbind(host, address)
    failures = []
    for address in addresses:
        try:
            _attach(host, address, wanted[address])
        except Stuck:
            raise
        except FleetError as error:
            failures.append(str(error))
    if failures:
        raise FleetError(" ".join(failures))
    for address, goal in wanted.items():
        _confirm(host, address, goal)


def _unbind(host: Host, address: str) -> None:
    if driver := driver_of(host, address):
        _write(host, f"{DRIVERS}/{driver}/unbind", address)


def _attach(host: Host, address: str, goal: Binding) -> None:
    if goal.driver is None:
        return
    if goal.driver == ANY:
        if alias := host.read(f"{DEVICES}/{address}/modalias"):
            host.run("modprobe", "--use-blacklist", alias, timeout=MODULE_SECONDS)
        _write(host, PROBE, address)
        # Someone's `vfio-pci.ids` takes it straight back.
        if is_vfio(driver_of(host, address)):
            _unbind(host, address)
        return
    # Only now: NVIDIA's module does not load while it finds no card. As it loads, it takes those that it finds.
    _load(host, goal)
    if not driver_of(host, address):
        _write(host, PROBE if goal.override else f"{DRIVERS}/{goal.driver}/bind", address)


def _confirm(host: Host, address: str, goal: Binding) -> None:
    found = read(host, address)
    if not goal.is_met_by(found.driver):
        raise FleetError(
            f"{address} is on {found.driver or 'no driver'}, not on {goal.driver or 'no driver'}. "
            "`dmesg` gives the kernel's reason."
        )
    if found.override != goal.override:
        raise FleetError(f"The driver_override of {address} reads {found.override}, not {goal.override}.")
    group = host.link_name(f"{DEVICES}/{address}/iommu_group")
    if is_vfio(goal.driver) and not wait_until(lambda: host.exists(f"/dev/vfio/{group}"), NODE_SECONDS):
        raise FleetError(f"{address} is on {found.driver}, but /dev/vfio/{group} did not appear.")


def _load(host: Host, goal: Binding) -> None:
    if not host.exists(f"{DRIVERS}/{goal.driver}"):
        host.must("modprobe", str(goal.module or goal.driver), timeout=MODULE_SECONDS)


def _override(host: Host, address: str) -> str | None:
    path = f"{DEVICES}/{address}/driver_override"
    text = _answered(host.run("cat", str(host.path(path)), timeout=ACCESS_SECONDS), f"Reading {path}").strip()
    return None if text in ("", "(null)") else text


def _write(host: Host, path: str, text: str) -> None:
    result = host.run(sys.executable, "-ISc", WRITER, str(host.path(path)), text, timeout=ACCESS_SECONDS)
    _answered(result, f"Writing {text or 'an empty line'} to {path}")


def _answered(result: Result, access: str) -> str:
    if result.code == TIMED_OUT:
        raise Stuck(
            f"{access} did not end within {ACCESS_SECONDS} seconds. The kernel waits for something that holds the "
            "device, and `dmesg` may name it."
        )
    if not result.ok:
        raise FleetError(f"{access} failed: {result.tail(1).rstrip('.')}.")
    return result.out
