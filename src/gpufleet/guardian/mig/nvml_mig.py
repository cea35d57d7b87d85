"""Changes a card's MIG mode and instances, and reads them back. These calls block, so make them from a thread."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import astuple
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.geometry import Layout, mix
from msgspec import convert

from ..hardware.nvml import Facts, explain

# NVML's start, a reset of the card, and NVML's start again.
SECONDS = 180
TIMEOUT, IN_USE, UNKNOWN = 10, 19, 999


class MigError(FleetError):
    """`code` is NVML's."""

    def __init__(self, code: int, message: str) -> None:
        self.code = code
        super().__init__(message)

    @property
    def in_use(self) -> bool:
        return self.code == IN_USE


def read(address: str) -> Facts:
    return _ask("be read", address=address)


def set_mode(address: str, enabled: bool) -> Facts:
    """Turning it off destroys the instances first. While others hold an Ampere card, only its pending mode changes."""
    doing = f"turn MIG {'on' if enabled else 'off'}"
    facts = _ask(doing, address=address, enabled=enabled)
    if facts.mig_pending != enabled:
        raise MigError(UNKNOWN, f"Card {address} cannot {doing}: NVML agreed, but the mode is as it was.")
    return facts


def set_layout(address: str, layout: Layout) -> Facts:
    """Instances that are already right stay as they are, with whatever runs on them."""
    facts = _ask(f"take {_shown(layout)}", address=address, layout=[astuple(placed) for placed in layout])
    if facts.layout != tuple(sorted(layout)):
        found = f"NVML reported no failure, but the card has {_shown(facts.layout or ())}"
        raise MigError(UNKNOWN, f"Card {address} cannot take {_shown(layout)}: {found}.")
    return facts


def _shown(layout: Layout) -> str:
    return mix(Counter(placed.profile for placed in layout)) or "no instance"


def _ask(doing: str, **request: Any) -> Facts:
    failure = f"Card {request['address']} cannot {doing}"
    argv = [sys.executable, "-I", "-m", f"{__package__}.nvml_mig_child", json.dumps(request)]
    child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    try:
        output = child.communicate(timeout=SECONDS)[0]
    except subprocess.TimeoutExpired:
        child.kill()
        with suppress(subprocess.TimeoutExpired):  # One that is stuck in the driver does not end.
            child.communicate(timeout=1)
        raise MigError(TIMEOUT, f"{failure}: NVML has not answered within {SECONDS:g} seconds.") from None
    try:
        answer = json.loads(output.splitlines()[-1])
    except (IndexError, ValueError):
        raise MigError(UNKNOWN, f"{failure}: NVML's process ended with status {child.returncode}.") from None
    if "facts" not in answer:
        raise MigError(answer["code"], f"{failure}: {answer['error'] if answer.get('refused') else explain(answer)}.")
    return convert(answer["facts"], Facts)
