"""What an uninstall is asked to do, and what it tells each component."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from ...base.values import as_bool, as_count, setting

LONGEST_WAIT = 7 * 24 * 3600
Entries = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class UninstallOptions:
    force: bool = setting(False, as_bool)
    purge_driver: bool = setting(False, as_bool)
    keep_cli: bool = setting(False, as_bool)
    delete_cluster: bool = setting(False, as_bool)
    delete_volumes: bool = setting(False, as_bool)
    timeout: int = setting(60, as_count, 0, LONGEST_WAIT)
    leaving: Collection[str] = setting((), lambda names, _: names or ())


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
