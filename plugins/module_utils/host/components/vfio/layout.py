"""The files and units of the switch."""

from ...engine.system import Host

ROLE = "vfio_mode"
KVM = "/dev/kvm"
RECORD = "/var/lib/gpufleet/vfio.json"
# It holds nothing but room for the record, in case the disk is full when an owner wants a card back.
ROOM = "/var/lib/gpufleet/vfio.room"
RUN_DIR = "/run/gpufleet-vfio"
# A boot binds every card as the record says, which ends whatever a journal would have to tell.
JOURNAL = f"{RUN_DIR}/journal.json"
RESTING = f"{RUN_DIR}/resting"
STATUS = f"{RUN_DIR}/status.json"
BOOT_SCRIPT = "/etc/gpufleet/vfio-boot.sh"
BOOT_UNIT = "gpufleet-vfio.service"
REPORT_UNIT = "gpufleet-passthrough.service"
SERVICE = "gpufleet-vm-cards.service"


def resting(host: Host) -> bool:
    """Whether the services that open cards are stopped on purpose: no card is left to them, or a switch is on."""
    return host.exists(RESTING)
