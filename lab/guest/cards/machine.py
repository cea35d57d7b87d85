"""Where a lab host keeps the state of its cards."""

from __future__ import annotations

import os
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lab.guest.cards.driver import CARD_MAJOR, UVM_MAJOR
from lab.guest.cards.shape import Shape
from lab.guest.cards.state import STATE_FOLDER, DriverState
from lab.guest.cards.tree import Tree

# Each control node, with the module that answers it.
CONTROL_NODES = {
    "nvidiactl": ("nvidia", f"{CARD_MAJOR}:255"),
    "nvidia-modeset": ("nvidia_modeset", f"{CARD_MAJOR}:254"),
    "nvidia-uvm": ("nvidia_uvm", f"{UVM_MAJOR}:0"),
    "nvidia-uvm-tools": ("nvidia_uvm", f"{UVM_MAJOR}:1"),
}


class Refused(Exception):
    """What the real tool or kernel would refuse, in its words."""


@dataclass(frozen=True)
class Machine:
    root: Path = Path("/")

    @cached_property
    def shape(self) -> Shape:
        return Shape.read(self.root / "etc/lab/shape.json")

    @property
    def identity(self) -> str:
        """What makes this host's UUIDs its own. It outlives a change of host name."""
        return (self.disk / "identity").read_text()

    @property
    def release(self) -> str:
        return os.uname().release

    @property
    def disk(self) -> Path:
        return self.root / "var/lib/lab-cards"

    @property
    def memory(self) -> Path:
        """What a reboot clears."""
        return self.root / "run/lab-cards"

    @property
    def tree(self) -> Tree:
        return Tree(self.shape, self.memory, absolute_links=True)

    @property
    def state(self) -> DriverState:
        return DriverState(self.root / STATE_FOLDER.relative_to("/"))

    @property
    def modules_folder(self) -> Path:
        return self.root / "usr/lib/modules" / self.release

    def make_control_node(self, name: str) -> None:
        module, numbers = CONTROL_NODES[name]
        if module not in self.tree.modules():
            raise Refused(f"failed to create device node {name}: failed to determine major: invalid device node")
        self.make_node(name, numbers)

    def make_card_nodes(self) -> list[Path]:
        return [
            self.make_node(f"nvidia{(card / 'minor').read_text().strip()}", (card / "node").read_text())
            for card in self.state.offered()
        ]

    def make_node(self, name: str, numbers: str, mode: int = 0o666) -> Path:
        path = self.root / "dev" / name
        if not path.exists():
            major, minor = numbers.split(":")
            path.parent.mkdir(parents=True, exist_ok=True)
            os.mknod(path, stat.S_IFCHR, os.makedev(int(major), int(minor)))
            path.chmod(mode)
        return path
