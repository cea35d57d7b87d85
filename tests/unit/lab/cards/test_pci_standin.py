"""The lab's PCI tree gives the answers that Linux 6.12 gave under QEMU."""

import errno

from lab.guest.cards import kernel
from lab.guest.cards.modules import Module
from tests.unit.host.components.vfio.conftest import make, pair

__all__ = ["make", "pair"]

AUDIO = "0000:61:00.1"
OVERRIDE = f"devices/{AUDIO}/driver_override"
HOST, VFIO = "snd_hda_intel", "vfio-pci"


def test_each_write_has_the_kernels_effect(pair):
    def write(path, text=AUDIO):
        """The error's name if there is one, then the driver and the override."""
        try:
            pair.bus.store(path, text)
        except OSError as error:
            return errno.errorcode[error.errno]
        return pair.bindings()[AUDIO][0], pair.bus.show(OVERRIDE).removesuffix("\n")

    assert write(OVERRIDE, f"{VFIO}\nmore") == write("drivers_probe") == write(OVERRIDE, "") == (HOST, VFIO)
    assert write(f"drivers/{HOST}/unbind") == write("drivers_probe") == (None, VFIO)
    assert write(f"drivers/{HOST}/bind") == write(f"drivers/{HOST}/unbind") == "ENODEV"
    kernel.insert(pair.machine, Module("vfio_pci"))
    assert (pair.host.names("/dev/vfio"), write(f"drivers/{VFIO}/bind")) == (["15", "vfio"], "EBUSY")
    assert (write(OVERRIDE, "\n"), write(f"drivers/{VFIO}/bind")) == ((VFIO, "(null)"), "ENODEV")
    pair.process(5, "qemu", "/dev/vfio/15")
    assert write(f"drivers/{VFIO}/unbind", f"{AUDIO}\n") == (None, "(null)")
    assert (write("drivers_probe"), write(f"drivers/{HOST}/bind")) == ("EINVAL", "EBUSY")
    pair.host.path("/proc/5/fd/3").unlink()
    assert (write("drivers_probe"), pair.host.names("/dev/vfio")) == ((HOST, "(null)"), ["vfio"])
    assert write("drivers_probe", "61:00.1") == write("drivers_probe", "0000:99:00.0") == "ENODEV"
