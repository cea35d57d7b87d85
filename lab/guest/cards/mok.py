"""Machine owner keys: those that the firmware trusts, and those that wait for a person at the console."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from lab.guest.cards.machine import Machine, Refused


def fingerprint(certificate: bytes) -> str:
    return hashlib.sha1(certificate, usedforsecurity=False).hexdigest()


@dataclass(frozen=True)
class Keys:
    machine: Machine

    def enrolled(self) -> list[str]:
        return self._list("enrolled")

    def requested(self) -> list[str]:
        return self._list("requested")

    def request(self, certificate: bytes) -> None:
        self._path("requested", fingerprint(certificate)).touch()

    def attend_next_boot(self) -> None:
        if not self.requested():
            raise Refused("No key waits to be enrolled. Run `mokutil --import CERTIFICATE` first.")
        self._path("console", "attended").touch()

    def boot(self) -> None:
        """The firmware's key manager drops a request that nobody confirms."""
        attended = self._path("console", "attended")
        for key in self.requested():
            if attended.exists():
                self._path("enrolled", key).touch()
            self._path("requested", key).unlink()
        attended.unlink(missing_ok=True)

    def _list(self, kind: str) -> list[str]:
        return sorted(path.name for path in self.machine.disk.glob(f"mok/{kind}/*"))

    def _path(self, kind: str, name: str) -> Path:
        folder = self.machine.disk / "mok" / kind
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name
