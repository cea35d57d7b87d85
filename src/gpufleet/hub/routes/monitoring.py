"""For Prometheus: what there is to scrape, the fleet's health, and each guardian's metrics through its tunnel."""

import asyncio
import re
from typing import Annotated

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import MAIN
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.supply import Machine
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.prometheus import CONTENT_TYPE
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import annotations_of, dig, name_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import API
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnel_layout import METRICS_ADDRESS, PORTS
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import CARDS_ANNOTATION
from ansible_collections.gpufleet.core.plugins.module_utils.service import monitoring
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context, no_such_node
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from ..auth import allowed
from ..cache.access import TheCache

router = APIRouter(tags=["monitoring"])
Reader = Annotated[Context, allowed("monitoring.read")]
NODE_SECONDS, LARGEST_ANSWER, MOST_AT_ONCE = 5, 2**20, 32
# An owner writes what their node answers, and must not speak for the hub or for any other exporter.
_A_GUARDIANS = re.compile(rb"^(?:# (?:HELP|TYPE) )?(?:DCGM_FI_DEV_|gpufleet_guardian_)[^\n]*\n", re.MULTILINE)
_places = asyncio.Semaphore(MOST_AT_ONCE)


class ScrapeTarget(BaseModel):
    targets: list[str]
    labels: dict[str, str]


@router.get("/metrics/targets")
def list_targets(request: Request, ctx: Reader) -> list[ScrapeTarget]:
    """For Prometheus' `http_sd_configs`: the hub's own metrics, and every node that has a guardian."""
    here, addresses = request.url.netloc, request.app.state.addresses

    def target(address: str, path: str, job: str, instance: str, **labels: str) -> ScrapeTarget:
        labels |= {"__metrics_path__": f"{API}/metrics{path}", "job": f"gpufleet-{job}", "instance": instance}
        return ScrapeTarget(targets=[address], labels=labels)

    found = [target(here, "", "hub", "capacity"), target(here, "/health", "hub", "health")]
    for machine in monitoring.machines(ctx):
        if CARDS_ANNOTATION in annotations_of(machine.node):
            name = name_of(machine.node)
            found.append(target(_own_hub(machine, addresses) or here, f"/nodes/{name}", "node", name, node=name))
    return found


@router.get("/metrics/health", response_class=PlainTextResponse)
def read_health(ctx: Reader) -> Response:
    """What is offline or has failed, and the times of the last backup, of counting and of the certificates' ends."""
    return Response(monitoring.metrics(ctx), media_type=CONTENT_TYPE)


@router.get("/metrics/nodes/{name}", response_class=PlainTextResponse)
async def read_node_metrics(_: Reader, cache: TheCache, name: str) -> Response:
    """Those of the node's guardian."""
    port = dig(await asyncio.to_thread(cache.node, MAIN, name), "registration", "spec", "tunnelPort")
    if port not in PORTS:
        raise no_such_node(name)
    try:
        async with _places, asyncio.timeout(NODE_SECONDS):
            answer = await _fetch(port)
    except OSError:
        answer = b""
    head, _gap, body = answer.partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.0 200 ") or f"\r\nContent-Length: {len(body)}\r\n".encode() not in head + b"\r\n":
        fix = f"`gpufleet node status {name}` shows whether its tunnel and its guardian are up."
        raise Denied(503, "node_unreachable", f"{name} gave no metrics through its tunnel. {fix}")
    return Response(b"".join(_A_GUARDIANS.findall(body)), media_type=CONTENT_TYPE)


async def _fetch(port: int) -> bytes:
    reader, writer = await asyncio.open_connection(METRICS_ADDRESS, port)
    try:
        writer.write(b"GET /metrics HTTP/1.0\r\n\r\n")
        await reader.readexactly(LARGEST_ANSWER)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
    finally:
        writer.transport.abort()
    return b""


def _own_hub(machine: Machine, addresses: list[str]) -> str | None:
    """A server has a tunnel to no hub but its own."""
    names = {name_of(machine.node), *(each.get("address") for each in machine.node["status"]["addresses"])}
    own = (each for each in addresses if each.rpartition(":")[0].strip("[]") in names)
    return next(own, None) if machine.is_server and len(addresses) > 1 else None
