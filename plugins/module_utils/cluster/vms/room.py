"""Whether a pool's ceilings have room for one more VM. Kubernetes does not count those that still wait."""

from __future__ import annotations

from collections.abc import Iterable

from ...base.errors import Denied
from ...base.quantities import count
from ...kube.client import KubeClient
from ...kube.objects import dig, name_of
from ..pools import ceilings, pool
from . import objects
from .record import Vm


def require(api: KubeClient, vm: Vm, others: Iterable[Vm]) -> None:
    machines = set(map(name_of, api.list_if_served(objects.machines(vm.pool))))
    if vm.name in machines:
        fix = "Choose another name."
        raise Denied(409, "exists", f"The pool {vm.pool} has a VirtualMachine {vm.name} that kubectl has made. {fix}")
    claims = api.by_name(objects.claims(vm.pool))
    for each in (vm, *(other for other in others if not (other.is_over or other.is_deleted))):
        machines.add(each.name)
        claims.setdefault(objects.disk_name(each), objects.claim(each))
    storage = sum(count(dig(claim, "spec", "resources", "requests", "storage")) for claim in claims.values())
    hard = dig(api.get(pool.quotas(vm.pool), ceilings.QUOTA), "spec", "hard") or {}
    for key, needed in {"vms": len(machines), "volumes": len(claims), "storage": storage}.items():
        if (most := hard.get(ceilings.counted_as(key))) is not None and needed > count(most):
            found = f"The pool {vm.pool} is at a ceiling: it may have {most} of {key}, and stopped VMs count too."
            fix = f"Delete a VM{', ask for a smaller disk' * (key == 'storage')}, or have an admin raise that"
            raise Denied(409, "pool_full", f"{found} {fix} with `gpufleet pool set --limit`.")
    # For whatever else would refuse its disk, such as a quota of an admin's own.
    api.create({**objects.claim(vm), "metadata": {"generateName": "vm-", "namespace": vm.pool}}, dry_run=True)
