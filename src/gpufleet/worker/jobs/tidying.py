"""Old jobs go, and so do the secrets and the data that no job names any more."""

import logging
import time

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.limits import keep_seconds
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.pool import LABEL, is_pool
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.record import SECRET_LABEL, Vm
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import record, secrets
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.record import Job
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import name_of
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NAMESPACES
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import data

log = logging.getLogger(__name__)


def tidy(ctx: Context) -> None:
    for pool in filter(is_pool, ctx.api.list(NAMESPACES, labelSelector=LABEL)):
        try:
            _tidy_pool(ctx, pool)
        except FleetError as error:
            log.warning("pool %s: %s", name_of(pool), error)


def _tidy_pool(ctx: Context, namespace: Json) -> None:
    """From a listing of its own, since data would be lost by going on a watch that is behind."""
    pool, oldest = name_of(namespace), time.time() - keep_seconds(namespace)
    jobs = [Job(each) for each in ctx.api.each(record.jobs(pool))]
    for job in jobs:
        if job.is_finished and not job.array and job.status.get("finished", oldest) < oldest:
            ctx.api.delete(record.jobs(pool), job.name, {"preconditions": {"uid": job.uid}})
    of_vms = {each["spec"].get("secret") for each in ctx.api.each(Vm.collection(pool))}
    secrets.remove_unused(ctx.api, pool, of_vms, SECRET_LABEL)
    secrets.remove_unused(ctx.api, pool, {job.spec.get("secret") for job in jobs if not job.is_finished})
    trees = {
        each
        for job in jobs
        for each in (job.spec.get("upload"), job.status.get("checkpoint"), job.status.get("results"))
    }
    data.collect(
        ctx, pool, {each for each in trees if each}, {piece for job in jobs for piece in job.status.get("log", ())}
    )
