"""What an uninstall is asked to do, and what it tells each component."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

Entries = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class UninstallOptions:
    force: bool = False
    purge_driver: bool = False
    keep_cli: bool = False
    delete_cluster: bool = False
    delete_volumes: bool = False
    timeout: int = 60
    leaving: Collection[str] = ()


@dataclass(frozen=True)
class Removal:
    options: UninstallOptions
    say: Callable[[str], object]
    node_name: str
    has_k3s: bool
    is_server: bool
    going: Entries
    """By section, the manifest's entries that are undone."""
    paths: Collection[str]
    """Those of them that go before the packages do, which is all but the runtime's."""
    units: Collection[str]
    """The units that gpufleet wrote among those."""
