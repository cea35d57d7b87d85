"""Writes the files that the stand-in NVML reads. ``lab.standins.nvidia.nvml`` describes them."""

from dataclasses import dataclass
from pathlib import Path

from lab.guest.cards.driver import CARD_MAJOR, Card, Driver, probe
from lab.guest.cards.shape import Shape

STATE_FOLDER = Path("/run/lab-nvidia")
XID_OFF_THE_BUS = 79
NVML_ARCHITECTURES = {"maxwell": 3, "pascal": 4, "volta": 5, "turing": 6, "ampere": 7, "ada": 8, "hopper": 9,
                      "blackwell": 10}  # fmt: skip


@dataclass(frozen=True)
class DriverState:
    folder: Path = STATE_FOLDER

    def load(self, shape: Shape, driver: Driver, host: str = "lab") -> list[Card]:
        """Offer the cards that work with this driver, and return them."""
        cards = [card for card in probe(shape, driver, host) if card.works]
        for card in cards:
            function = card.function
            values = {
                "uuid": card.uuid,
                "name": card.model.name,
                "memory_mib": card.model.memory_mib,
                "compute_capability": card.model.compute_capability,
                "architecture": NVML_ARCHITECTURES[card.model.architecture],
                "pci_id": f"0x{function.device}{function.vendor}",
                "subsystem_id": f"0x{function.subsystem_device}{function.subsystem_vendor}",
                "temperature": 34 + card.minor,
                "persistence": 0,
                **({"mig_mode": 0} if card.model.mig else {}),
                "node": card.node,
                "minor": card.minor,
            }
            for name, value in values.items():
                draft = self._file(function.address, "draft")  # The library may be reading meanwhile.
                draft.write_text(f"{value}\n")
                draft.replace(draft.with_name(name))
            for contexts in ("compute", "graphics", "mps"):
                self._file(function.address, contexts).touch()
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "node").write_text(f"{CARD_MAJOR}:255\n")
        (self.folder / "version").write_text(f"{driver.version}\n")
        return cards

    def unload(self) -> None:
        """Faults stay: they belong to the card."""
        for path in [self.folder / "version", *self.folder.glob("cards/*/minor")]:
            path.unlink(missing_ok=True)

    @property
    def version(self) -> str | None:
        path = self.folder / "version"
        return path.read_text().strip() if path.exists() else None

    def offered(self) -> list[Path]:
        return sorted(minor.parent for minor in self.folder.glob("cards/*/minor"))

    def lose(self, address: str) -> None:
        self.xid(address, XID_OFF_THE_BUS)
        self._file(address, "lost").touch()

    def restore(self, address: str) -> None:
        self._file(address, "lost").unlink(missing_ok=True)

    def hang(self, address: str) -> None:
        self._file(address, "hang").touch()

    def unhang(self, address: str) -> None:
        self._file(address, "hang").unlink(missing_ok=True)

    def xid(self, address: str, number: int) -> None:
        with self._file(address, "xids").open("a") as log:
            log.write(f"{number}\n")

    def _file(self, address: str, name: str) -> Path:
        card = self.folder / "cards" / address
        card.mkdir(parents=True, exist_ok=True)
        return card / name
