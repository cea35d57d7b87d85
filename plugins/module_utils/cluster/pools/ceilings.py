"""A pool's ceilings on everything but cards, and the limits of a container that states none."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from ...base.quantities import count
from ...base.values import BadSetting, as_count
from ...nodes.names import GROUP
from ...nodes.resources import MIG_PREFIX, SHARED_SUFFIX
from ..policy import Object
from . import units
from .units import Units

QUOTA = "gpufleet-pool-share"
KI, MI, GI, TI = 2**10, 2**20, 2**30, 2**40
CPU, MEMORY, DISK, OBJECT_SIZE = "cpu", "memory", "ephemeral-storage", "object-size"
# In a table of defaults, the entry for a container without a card.
NO_CARD = "none"
# On k3s, either kind of Service takes a port on every node.
NO_NODE_PORTS = {"services.nodeports": 0, "services.loadbalancers": 0}


class Ceiling(NamedTuple):
    """`counted` are its names in a ResourceQuota."""

    base: int
    per_card: int
    counted: tuple[str, ...]


_AMOUNTS = {
    CPU: Ceiling(8, 32, ("requests.cpu", "limits.cpu")),
    MEMORY: Ceiling(16 * GI, 128 * GI, ("requests.memory", "limits.memory")),
    DISK: Ceiling(80 * GI, 200 * GI, ("requests.ephemeral-storage", "limits.ephemeral-storage")),
    "storage": Ceiling(100 * GI, TI, ("requests.storage",)),
}
# Each launcher takes one of these, and a node has a thousand. So one pod could take them from every VM.
_VM_DEVICES = tuple(f"requests.devices.kubevirt.io/{device}" for device in ("kvm", "tun", "vhost-net"))
# Every kind that a tenant may create, and those that controllers make on their behalf.
_OBJECTS = {
    "pods": Ceiling(50, 25, ("count/pods",)),
    "jobs": Ceiling(50, 25, ("count/jobs.batch",)),
    "cronjobs": Ceiling(5, 1, ("count/cronjobs.batch",)),
    "deployments": Ceiling(5, 2, ("count/deployments.apps",)),
    "statefulsets": Ceiling(5, 1, ("count/statefulsets.apps",)),
    "revisions": Ceiling(60, 22, ("count/replicasets.apps", "count/controllerrevisions.apps")),
    "configmaps": Ceiling(20, 5, ("count/configmaps",)),
    "secrets": Ceiling(20, 5, ("count/secrets",)),
    "services": Ceiling(10, 2, ("count/services",)),
    "volumes": Ceiling(5, 4, ("count/persistentvolumeclaims",)),
    "vms": Ceiling(
        5, 1, ("count/virtualmachines.kubevirt.io", "count/virtualmachineinstances.kubevirt.io", *_VM_DEVICES)
    ),
}
# etcd holds 2 GiB however many cards there are. Beyond this many, only the kinds that hold a card grow further.
_CARDS_FOR_OBJECTS, _HOLD_CARDS = 16, ("pods", "jobs", "volumes", "vms")
_MOST_CARDS, _MOST_OBJECTS, _LARGEST_SIZE = 10_000, 100_000_000, 2**60
_OBJECT_SIZE = 128 * KI
_WITHOUT_CARD = {CPU: 1, MEMORY: 2 * GI, DISK: 10 * GI}
# For the jobs' data, which Kubernetes does not count.
DATA, DATA_DAYS = "data", "data-days"
_OF_DATA = {DATA: 100 * GI, DATA_DAYS: 30}
KEYS = (*_AMOUNTS, *_OBJECTS, OBJECT_SIZE, *_OF_DATA, *(f"default-{resource}" for resource in _WITHOUT_CARD))


def cards(kind: str) -> Fraction:
    """How much of a card one of that type is. A slice's name does not say how many share the card."""
    profile = re.match(rf"{re.escape(MIG_PREFIX)}(?:[0-9]c\.)?([1-7])g", kind)
    return (Fraction(int(profile[1]), 7) if profile else Fraction(1)) / (4 if kind.endswith(SHARED_SUFFIX) else 1)


def held(quota: Mapping[str, int], small: Units | None = None) -> Fraction:
    """In cards."""
    return min(sum((n * size for n, size in _pieces(quota, small).values()), Fraction(0)), Fraction(_MOST_CARDS))


def of(quota: Mapping[str, int], limits: Mapping[str, str], small: Units | None = None) -> dict[str, int]:
    """By key, in CPUs, bytes or objects."""
    whole, pieces = held(quota, small), sum(number for number, _ in _pieces(quota, small).values())
    found = {}
    for key, each in _AMOUNTS.items():
        step = GI if _is_size(key) else 1
        found[key] = each.base + math.ceil(each.per_card * whole / step) * step
    for key, each in _OBJECTS.items():
        found[key] = each.base + math.ceil(each.per_card * min(whole, Fraction(_CARDS_FOR_OBJECTS)))
        found[key] += min(pieces, _MOST_CARDS) if key in _HOLD_CARDS else 0
    found[OBJECT_SIZE] = _OBJECT_SIZE
    return {key: count(limits.get(key, most)) for key, most in (found | _OF_DATA).items()}


def defaults(
    resource: str, quota: Mapping[str, int], limits: Mapping[str, str], small: Units | None = None
) -> dict[str, int]:
    """A container's limit for each card of a type, or each part of one, in thousandths of a CPU or in MiB.

    Plain pods on all of the pool's cards come to half of its ceiling, which leaves room for sidecars and other work.
    """
    unit = Fraction(1, 1000) if resource == CPU else Fraction(MI)
    most, whole = of(quota, limits, small)[resource], held(quota, small)
    found = {kind: most * size / (2 * whole) for kind, (number, size) in _pieces(quota, small).items() if number}
    chosen = limits.get(f"default-{resource}")
    found[NO_CARD] = Fraction(count(chosen)) if chosen else min(Fraction(_WITHOUT_CARD[resource]), Fraction(most, 4))
    return {kind: max(int(each / unit), 1) for kind, each in found.items()}


def counted_as(key: str) -> str:
    """Its first name in the ResourceQuota."""
    return (_AMOUNTS | _OBJECTS)[key].counted[0]


def parameter(key: str) -> str:
    """The annotation in which admission finds it."""
    return f"share.{GROUP}/{key}"


def wanted(pool: str, quota: Mapping[str, int], limits: Mapping[str, str], small: Units | None = None) -> Object:
    """Apart from the quota of cards, so that an earlier release's `pool set` leaves it standing."""
    most = of(quota, limits, small)
    hard = {name: text(key, most[key]) for key, each in (_AMOUNTS | _OBJECTS).items() for name in each.counted}
    hard |= {name: str(amount) for name, amount in NO_NODE_PORTS.items()}
    annotations = {parameter(OBJECT_SIZE): str(most[OBJECT_SIZE])}
    annotations[units.ANNOTATION] = " ".join(
        f"{kind}={small[kind]}" for kind in sorted(quota) if small and kind in small
    )
    for resource in _WITHOUT_CARD:
        table = defaults(resource, quota, limits, small)
        annotations[parameter(resource)] = " ".join(f"{kind}={each}" for kind, each in sorted(table.items()))
    metadata = {"name": QUOTA, "namespace": pool, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}


def has(part: Object, quota: Object) -> bool:
    """Whether a spec or a status holds that quota's ceilings. As numbers, since Kubernetes writes 1000 as 1k."""
    hard = part.get("hard", {})
    return all(name in hard and count(hard[name]) == count(most) for name, most in quota["spec"]["hard"].items())


def is_stored(found: Object | None, quota: Object) -> bool:
    annotations = found["metadata"].get("annotations", {}) if found else {}
    return has((found or {}).get("spec", {}), quota) and annotations.items() >= quota["metadata"]["annotations"].items()


def is_enforced(found: Object | None, quota: Object) -> bool:
    """Kubernetes counts VMs only once KubeVirt is there."""
    status = (found or {}).get("status", {})
    counted = (name for name in quota["spec"]["hard"] if not name.endswith(".kubevirt.io"))
    return has(status, quota) and all(name in status.get("used", {}) for name in counted)


def exceeded(found: Object | None, quota: Object) -> list[str]:
    """Warnings for ceilings that the pool is above already."""
    used = (found or {}).get("status", {}).get("used", {})
    return [
        f"The pool uses {used[name]} of {name}, above its ceiling of {most}. That stays, and no more is admitted."
        for name, most in quota["spec"]["hard"].items()
        if count(used.get(name, 0)) > count(most)
    ]


def amount(key: str, value: object, what: str) -> int:
    """What an admin typed. A size needs its unit, since nobody means 512 bytes."""
    if not _is_size(key):
        return as_count(value, what, 0 if key in _OBJECTS else 1, _MOST_OBJECTS)
    typed = str(value).strip()
    parts = re.fullmatch(r"([0-9]{1,16}(?:\.[0-9]{1,9})?) ?([kmgtp])i?b?", typed.lower())
    size = count(f"{parts[1]}{parts[2].upper()}i") if parts else 0
    least = 16 * KI if key == OBJECT_SIZE else 64 * MI
    if not (least <= size <= _LARGEST_SIZE or (key == "storage" and (parts or typed == "0") and not size)):
        fix = f"Give a size with its unit, such as 512Gi, of at least {text(key, least)}."
        raise BadSetting(what, f"is {typed[:80]!r}", fix)
    return math.ceil(Fraction(size, KI)) * KI


def text(key: str, number: int) -> str:
    if not (_is_size(key) and number):
        return str(number)
    unit, name = next(each for each in ((TI, "Ti"), (GI, "Gi"), (MI, "Mi"), (KI, "Ki")) if number % each[0] == 0)
    return f"{number // unit}{name}"


def _is_size(key: str) -> bool:
    return key not in _OBJECTS and not key.endswith((CPU, DATA_DAYS))


def _pieces(quota: Mapping[str, int], small: Units | None) -> dict[str, tuple[int, Fraction]]:
    """By type, how many there are, and how much of a card each is."""
    found = {kind: (number, cards(kind)) for kind, number in quota.items()}
    for kind, per_card in (small or {}).items():
        if kind in quota:
            begun = math.ceil(quota[kind] / per_card)
            found[kind] = begun * units.PARTS, cards(kind.removesuffix(SHARED_SUFFIX)) / units.PARTS
    return found
