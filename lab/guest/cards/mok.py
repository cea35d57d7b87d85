"""Machine owner keys: those that the firmware trusts, and those that wait for a person at the console."""

import hashlib
import struct
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from lab.guest.cards.machine import Machine, Refused

X509_CERTIFICATE = UUID("a5c059a1-94e4-4aa7-87b5-ab155c2bf072")
SHIM = UUID("605dab50-e046-4300-abb6-3dd810dd8b23")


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
        self._path("requested", fingerprint(certificate)).write_bytes(certificate)

    def attend_next_boot(self) -> None:
        if not self.requested():
            raise Refused("No key waits to be enrolled. Run `mokutil --import CERTIFICATE` first.")
        self._path("console", "attended").touch()

    def boot(self) -> None:
        """The firmware's key manager drops a request that nobody confirms."""
        attended = self._path("console", "attended")
        for key in self.requested():
            if attended.exists():
                self._path("requested", key).rename(self._path("enrolled", key))
            self._path("requested", key).unlink(missing_ok=True)
        attended.unlink(missing_ok=True)
        if self.machine.shape.uefi:
            listed = b"".join(_signature_list(self._path("enrolled", key).read_bytes()) for key in self.enrolled())
            (self.machine.tree.put("sys/firmware/efi/mok-variables", {}) / "MokListRT").write_bytes(listed)

    def _list(self, kind: str) -> list[str]:
        return sorted(path.name for path in self.machine.disk.glob(f"mok/{kind}/*"))

    def _path(self, kind: str, name: str) -> Path:
        folder = self.machine.disk / "mok" / kind
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name


def _signature_list(certificate: bytes) -> bytes:
    """An EFI_SIGNATURE_LIST of one entry."""
    entry = SHIM.bytes_le + certificate
    header = struct.Struct("<16sIII")
    return header.pack(X509_CERTIFICATE.bytes_le, header.size + len(entry), 0, len(entry)) + entry
