"""What NVIDIA documents about its MIG cards, for planning without one. A card's own list outranks these tables."""

import re

from .geometry import Gpu, Profile


def _seven_slices(one: int, double: int, half: int, whole: int) -> tuple[Profile, ...]:
    """Since the A100 the large cards differ only in the gigabytes that their profiles' names state."""
    return (
        Profile.implied(f"1g.{one}gb", range(7), 1),
        Profile.implied(f"1g.{one}gb+me", range(7), 1),
        Profile.implied(f"1g.{double}gb", (0, 2, 4, 6), 2),
        Profile.implied(f"2g.{double}gb", (0, 2, 4), 2),
        Profile.implied(f"3g.{half}gb", (0, 4), 4),
        Profile.implied(f"4g.{half}gb", (0,), 4),
        Profile.implied(f"7g.{whole}gb", (0,), 8),
    )


def _four_slices(one: int, unit: int, suffixes: dict[int, tuple[str, ...]]) -> tuple[Profile, ...]:
    return tuple(
        Profile.implied(f"{slices}g.{slices * one}gb{suffix}", range(0, 4 * unit, slices * unit), slices * unit)
        for slices, variants in suffixes.items()
        for suffix in ("", *variants)
    )


_RTX_VARIANTS = ("+gfx", "+me.all", "-me")

# Each table, with the PCI device ids that have it and NVML's names for them.
TABLES: tuple[tuple[tuple[Profile, ...], dict[str, tuple[str, ...]]], ...] = (
    (_four_slices(6, 1, {1: ("+me",), 2: ("+me",), 4: ()}), {"20b7": ("A30",)}),
    (
        _seven_slices(5, 10, 20, 40),
        {"20b0": ("A100-SXM4-40GB",), "20f1": ("A100-PCIE-40GB",), "20b1": (), "20f6": ("A800 40GB Active",)},
    ),
    (
        _seven_slices(10, 20, 40, 80),
        {
            "20b2": ("A100-SXM4-80GB",),
            "20b5": ("A100 80GB PCIe",),
            "20f3": ("A800-SXM4-80GB",),
            "20f5": ("A800 80GB PCIe",),
            "2330": ("H100 80GB HBM3",),
            "2331": ("H100 PCIe",),
            "2322": ("H800 PCIe",),
            "2324": ("H800",),
        },
    ),
    (_seven_slices(12, 24, 47, 94), {"2321": ("H100 NVL",), "233a": ("H800 NVL",)}),
    (_seven_slices(12, 24, 48, 96), {"2342": ("GH200 480GB", "GH200 120GB"), "2329": ("H20",), "233d": (), "20b6": ()}),
    (_seven_slices(18, 35, 71, 141), {"2335": ("H200",), "233b": ("H200 NVL",)}),
    (_seven_slices(18, 36, 72, 144), {"2348": ("GH200 144G HBM3e",)}),
    (_seven_slices(23, 45, 90, 180), {"2901": ("B200",)}),
    (_seven_slices(23, 47, 93, 186), {"2941": ("GB200",)}),
    (_seven_slices(34, 67, 135, 269), {"3182": ("B300 SXM6 AC",)}),
    (_seven_slices(35, 70, 139, 278), {"31c2": ("GB300",)}),
    (
        _four_slices(24, 3, {1: ("+me", *_RTX_VARIANTS), 2: _RTX_VARIANTS, 4: ("+gfx",)}),
        {
            "2bb5": ("RTX PRO 6000 Blackwell Server Edition",),
            "2bb1": ("RTX PRO 6000 Blackwell Workstation Edition",),
            "2bb4": ("RTX PRO 6000 Blackwell Max-Q Workstation Edition",),
        },
    ),
)
VENDOR = "10de"
_WITHOUT_MIG = re.compile(r"(geforce|titan|quadro|tesla|rtx-a?\d+|a(2|10|10g|16|40)|l\d+s?|t4|[vp]100|p4|p40)(-|$)")
# Kepler, Maxwell and Pascal. The GTX 16 series is Turing.
_BEFORE_VOLTA = re.compile(
    r"(tesla-|quadro-|grid-)?(k|m|g?p)\d{1,4}[a-z]?(-|$)|(geforce-)?(gtx?-(?!16\d\d)|titan-xp?(-|$))"
)
TOO_OLD_FOR_MPS = "MPS has limits only on Volta and later cards"


def profiles_for(pci_id: str) -> tuple[Profile, ...]:
    vendor, _, device = pci_id.lower().partition(":")
    return next((profiles for profiles, devices in TABLES if vendor == VENDOR and device in devices), ())


def profiles_of(gpu: Gpu) -> tuple[Profile, ...]:
    return gpu.profiles or profiles_for(gpu.pci_id)


def gpu_named(index: int, product: str) -> Gpu:
    """A product that no table has can be sliced all the same. It may have MIG, unless its family is known not to."""
    key = _key(product)
    for profiles, devices in TABLES:
        for device, names in devices.items():
            for name in names:
                if _key(name) == key:
                    return Gpu(index, f"NVIDIA {name}", "", f"{VENDOR}:{device}", "", True, profiles)
    obstacle = TOO_OLD_FOR_MPS if _BEFORE_VOLTA.match(key) else ""
    return Gpu(index, product.strip(), mig_capable=not _WITHOUT_MIG.match(key), mps_obstacle=obstacle)


def names_like(product: str) -> list[str]:
    """The tables' products, as labels, whose names have all of its words: both A100s of 40 GB for `A100 40GB`."""
    words = set(_key(product).split("-"))
    names = (name for _, devices in TABLES for names in devices.values() for name in names)
    return [f"NVIDIA {name}".replace(" ", "-") for name in names if words <= set(_key(name).split("-"))]


def _key(product: str) -> str:
    """The same for NVML's name and for the label, which may tell of slices or instances too."""
    return re.sub(r"^nvidia-|(-mig-.*|-shared)$", "", "-".join(re.findall(r"[a-z0-9]+", product.lower())))
