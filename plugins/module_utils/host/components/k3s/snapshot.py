"""Snapshots of etcd, taken by the running k3s."""

import hashlib
import re
from collections.abc import Mapping
from typing import IO, Any

from ....base.errors import FleetError
from ....base.values import BadSetting, as_count, as_text
from ...engine.k3s_layout import BINARY, DATA, UNITS
from ...engine.plan import Plan
from ...engine.system import Host, Result
from ...engine.systemd import unit_state
from .address import DEFAULT_PORT, parse_address
from .cluster import server_record

FOLDER = f"{DATA}/server/db/snapshots"
# k3s thins out whatever starts like the snapshots of its own schedule.
_SCHEDULED = "etcd-snapshot"
# etcd writes whole sectors, and then their SHA-256.
_SECTOR, _DIGEST, _CHUNK = 512, 32, 2**20


class Snapshots:
    """Those that gpufleet has taken on this server under one name. Nobody else's are ever removed."""

    def __init__(self, host: Host, name: str) -> None:
        recorded = server_record(host)
        if not unit_state(host, UNITS["server"]).active:
            raise FleetError("k3s is not running, so it cannot take a snapshot. Start it, or use another server.")
        options = recorded.get("options", {})
        config, hub = options.get("config", {}), parse_address(options.get("hub_address"))
        self.folder = str(config.get("etcd-snapshot-dir") or FOLDER)
        self._host, self._prefix, self._node = host, f"{name}-gpufleet", recorded["node_name"]
        self._port = config.get("https-listen-port") or (hub.port if hub else DEFAULT_PORT)

    def names(self) -> list[str]:
        """Oldest first."""
        pattern = re.escape(f"{self._prefix}-{self._node}-") + "[0-9]+"
        own = (name for name in self._host.names(self.folder) if re.fullmatch(pattern, name))
        return sorted(own, key=lambda name: int(name.rpartition("-")[2]))

    def take(self) -> str:
        """The path of a new snapshot, which has been read back."""
        result = self._run("save", f"--name={self._prefix}", "--etcd-snapshot-compress=false")
        # The command succeeds even if the save has failed.
        saved = re.search(r"Snapshot (\S+) saved", result.err + result.out)
        if not result.ok or not saved:
            fix = f"Check the free space in {self.folder}, and see journalctl -u k3s."
            raise FleetError(f"k3s took no snapshot. {fix}\n{result.tail()}".strip())
        path = f"{self.folder}/{saved[1]}"
        with self._host.path(path).open("rb") as file:
            whole = is_whole(file, self._host.path(path).stat().st_size)
        if not whole:
            self.remove([saved[1]])
            raise FleetError(f"The snapshot {path} did not match its checksum, and was removed. Check the disk.")
        return path

    def remove(self, names: list[str]) -> None:
        """Through k3s, which also has them on record in the cluster."""
        result = self._run("delete", *names)
        if left := [name for name in names if self._host.exists(f"{self.folder}/{name}")]:
            raise FleetError(f"k3s did not remove {', '.join(left)} from {self.folder}:\n{result.tail()}")

    def _run(self, operation: str, *arguments: str) -> Result:
        where = (f"--etcd-server=https://127.0.0.1:{self._port}", f"--etcd-snapshot-dir={self.folder}")
        return self._host.run(BINARY, "etcd-snapshot", operation, *where, *arguments, timeout=600)


def is_whole(file: IO[bytes], size: int) -> bool:
    if size <= _DIGEST or size % _SECTOR != _DIGEST:
        return False
    digest, length = hashlib.sha256(), size - _DIGEST
    for start in range(0, length, _CHUNK):
        digest.update(file.read(min(_CHUNK, length - start)))
    return digest.digest() == file.read(_DIGEST)


def plan_snapshot(plan: Plan, options: Mapping[str, Any]) -> None:
    name, keep = as_text(options["name"], "name"), as_count(options["keep"], "keep", 1, 1000)
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,39}", name) or name.startswith(_SCHEDULED):
        fix = f"Use up to 40 lower-case letters, digits, dots and hyphens, which do not start with {_SCHEDULED}."
        raise BadSetting("name", f"is {name!r}", fix)
    snapshots = Snapshots(plan.host, name)
    earlier = snapshots.names()
    surplus = earlier[: max(0, len(earlier) + 1 - keep)]

    def tidy() -> None:
        # Two that are taken within a second have one name.
        if old := [each for each in surplus if not plan.result["path"].endswith(f"/{each}")]:
            snapshots.remove(old)

    plan.result["path"] = ""
    plan.add(f"take a snapshot of etcd in {snapshots.folder}", lambda: plan.result.update(path=snapshots.take()))
    if surplus:
        plan.add(f"remove the older {', '.join(surplus)}", tidy)
