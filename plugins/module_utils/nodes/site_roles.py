"""How the roles of `site` bear on each other."""

from collections.abc import Iterable

_BELOW_K3S = ("runtime", "nvidia_driver", "iommu_check", "owner_protection")
# In the order of their run. A role follows those whose change can give it work, or can end what it has seen working.
BUILDS_ON: dict[str, tuple[str, ...]] = {
    "iommu_check": ("nvidia_driver",),
    "owner_protection": ("runtime",),
    "k3s": _BELOW_K3S,
    "hub": ("k3s",),
    "node_registration": ("k3s", "hub"),
    "gpu_operator": ("k3s",),
    "gpu_guardian": ("k3s", "gpu_operator"),
    "vfio_mode": ("k3s",),
    "kubevirt": ("k3s",),
    "gpu_sharing": ("gpu_guardian", "vfio_mode"),
    "tunnel": ("node_registration",),
}


def with_followers(roles: Iterable[str]) -> set[str]:
    found = set(roles)
    for role, earlier in BUILDS_ON.items():
        if found.intersection(earlier):
            found.add(role)
    return found
