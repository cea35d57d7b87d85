"""What keeps each card's mode over a reboot, and tells the cluster afterwards."""

from __future__ import annotations

from ...engine import stored
from ...engine.k3s_layout import UNITS as K3S
from ...engine.layout import PYTHON
from ...engine.plan import Plan
from ...engine.systemd import HEADER, UNIT_DIR
from ...hardware import display_module
from ...hardware.pci import DISPLAY_CLASSES, NVIDIA
from . import services
from .layout import BOOT_SCRIPT, BOOT_UNIT, RECORD, REPORT_UNIT, RESTING, ROOM, RUN_DIR
from .record import Record

RELOAD = "vfio-units"
# A shell script in /etc, since it must run before udev loads drivers, when /opt and /var may not be mounted.
_SCRIPT = f"""#!/bin/sh
{HEADER}# Gives cards to vfio-pci at boot. `gpufleet node gpu-mode` chooses which.
bus=/sys/bus/pci
status=0

driver() {{ link=$(readlink "$bus/devices/$1/driver") && echo "${{link##*/}}"; }}
ids() {{ echo "$(cat "$bus/devices/$1/vendor"):$(cat "$bus/devices/$1/device")" | sed s/0x//g; }}
fail() {{ echo "$1" >&2; status=1; }}

# Each argument is ADDRESS=VENDOR:DEVICE of one function.
card() {{
    for part; do
        address=${{part%=*}}
        [ "$(ids "$address")" = "${{part#*=}}" ] || {{ fail "$address is no longer ${{part#*=}}."; return; }}
        [ -e "$bus/devices/$address/iommu_group" ] || {{ fail "$address is in no IOMMU group."; return; }}
    done
    modprobe vfio-pci || {{ fail "vfio-pci does not load."; return; }}
    # The initramfs may have loaded it, and it keeps every card open.
    if [ "$(driver "${{1%=*}}")" = nvidia ] && [ -e /sys/module/{display_module.NAME} ]; then
        rmmod {display_module.NAME} || {{ fail "{display_module.NAME} holds ${{1%=*}}."; return; }}
        unloaded=yes
    fi
    for part; do echo vfio-pci >"$bus/devices/${{part%=*}}/driver_override"; done
    for part; do
        address=${{part%=*}}
        case $(driver "$address") in
            *vfio?pci) continue ;;
            ?*) echo "$address" >"$bus/devices/$address/driver/unbind" ;;
        esac
        echo "$address" >"$bus/drivers_probe"
        [ "$(driver "$address")" = vfio-pci ] || fail "vfio-pci did not take $address."
    done
}}

@CARDS@
for path in "$bus"/devices/*; do
    read -r vendor <"$path/vendor" && read -r class <"$path/class" && [ ! -e "$path/physfn" ] || continue
    case $vendor$class in {"|".join(f"0x{NVIDIA}0x{kind}*" for kind in DISPLAY_CLASSES)})
        case $(driver "${{path##*/}}") in *vfio?pci) given=yes ;; *) left=yes ;; esac
    esac
done
if [ "$left" ]; then
    [ -z "$unloaded" ] || modprobe nvidia-drm
elif [ "$given" ]; then
    mkdir -p {RUN_DIR} && : >{RESTING}
fi
exit $status
"""
_BOOT = f"""{HEADER}[Unit]
Description=Give cards to vfio-pci
DefaultDependencies=no
Before=sysinit.target systemd-modules-load.service systemd-udev-trigger.service

[Service]
Type=oneshot
ExecStart=/bin/sh {BOOT_SCRIPT}
# A card that does not let go must not hold up the boot.
TimeoutStartSec=60
TimeoutStopSec=5

[Install]
WantedBy=sysinit.target
"""
_DROP_IN = f"""{HEADER}[Unit]
# Not while every card is on vfio-pci, nor during a switch.
After={BOOT_UNIT}
ConditionPathExists=!{RESTING}
"""
_REPORT = f"""{HEADER}[Unit]
Description=Tell the cluster which cards can go to virtual machines
After={" ".join(K3S.values())} kubelet.service {services.GUARDIAN}
StartLimitIntervalSec=0

[Service]
Type=oneshot
ExecStart={PYTHON} -I -m gpufleet.passthrough
TimeoutStartSec=300
Restart=on-failure
RestartSec=30

[Install]
WantedBy=multi-user.target
"""


def script(record: Record) -> str:
    lines = []
    for address, entry in record.cards.items():
        # The firmware may have chosen another card for the display since the last boot.
        unless = f'grep -qsx 1 "$bus/devices/{address}/boot_vga" || ' if address in record.on_demand else ""
        lines.append(f"{unless}card {' '.join(f'{name}={ids}' for name, ids in entry.ids.items())}\n")
    return _SCRIPT.replace("@CARDS@", "".join(lines))


def plan_units(plan: Plan, record: Record | None, reporting: bool) -> None:
    """Without a record, this machine has never switched a card, and needs nothing at boot but the report."""
    units = {}
    if record is not None:
        plan.state(RECORD, RECORD + stored.COPY, ROOM, RUN_DIR)
        plan.file(BOOT_SCRIPT, script(record))
        units[BOOT_UNIT] = _BOOT
        for unit in services.UNITS:
            plan.file(f"{UNIT_DIR}/{unit}.d/gpufleet-vfio.conf", _DROP_IN, triggers=[RELOAD])
    if reporting:
        units[REPORT_UNIT] = _REPORT
    for unit, text in units.items():
        plan.file(f"{UNIT_DIR}/{unit}", text)
        plan.service(unit, now=False)
    plan.follow_up(RELOAD, "reload systemd", lambda: plan.host.must("systemctl", "daemon-reload"))
