import pytest


@pytest.fixture
def device(host):
    """Add a synthetic PCI function, by default an RTX 4090."""

    def add(address, ids="10de:2684", pci_class="030000", group=None, driver=None):
        folder = f"/sys/bus/pci/devices/{address}"
        for name, value in zip(("vendor", "device", "class"), (*ids.split(":"), pci_class)):
            host.put(f"{folder}/{name}", f"0x{value}\n")
        if driver:
            host.path(f"{folder}/driver").symlink_to(f"../../drivers/{driver}")
        if group is not None:
            members = host.path(f"/sys/kernel/iommu_groups/{group}/devices")
            members.mkdir(parents=True, exist_ok=True)
            (members / address).symlink_to(f"../../../../bus/pci/devices/{address}")
            host.path(f"{folder}/iommu_group").symlink_to(f"../../../../kernel/iommu_groups/{group}")
        return host.path(folder)

    return add
