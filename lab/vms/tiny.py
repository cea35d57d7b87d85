"""A guest of a kernel and busybox. It has a shell on its console, listens on no port, and obeys the power button."""

from pathlib import Path

from lab.system import cached
from lab.vms import booting

READY = "tiny is up"
MODULES = ("virtio_pci", "virtio_net", "button", "evdev")
INIT = f"""\
mount -t proc proc /proc
mount -t sysfs sys /sys
ip address add 10.0.2.2/24 dev eth0
ip link set eth0 up
ip route add default via 10.0.2.1
button=$(grep -l 'Power Button' /sys/class/input/event*/device/name | tail -n 1 | cut -d / -f 5)
exec 3</dev/input/$button
echo {READY}
while :; do setsid sh -c 'exec sh </dev/ttyS0 >/dev/ttyS0 2>&1'; done &
head -c 24 <&3 >/dev/null
poweroff -f
"""


def ensure() -> Path:
    """The folder of disk.qcow2."""
    recipe = (booting.parts(), MODULES, INIT, Path(booting.__file__).read_bytes())
    return cached("vm-tiny", recipe, lambda folder: booting.disk(folder, MODULES, INIT))
