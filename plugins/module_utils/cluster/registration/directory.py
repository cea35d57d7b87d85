"""The registered nodes, and what an administrator needs in order to reach them. It holds no secret."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NotRequired, TypedDict

from ...base.errors import FleetError
from ...kube.client import Json, KubeClient
from ...kube.objects import labels_of, name_of
from ...kube.paths import NODES
from ...nodes import status
from ...nodes.access import hub_settings
from ...nodes.access.tunnels import Endpoint, Reports
from ...nodes.names import HUB, NAMESPACE, SERVER_LABEL
from ..identity import ssh_access
from ..records import timestamp


class Entry(TypedDict):
    name: str
    owner: str
    lent: bool
    server: bool
    status: str
    product: str | None
    cards: int
    mode: str
    tunnel: str | None
    tunnel_port: int
    host_key: str
    remote_admin: bool
    variables: dict[str, Any]


class Directory(TypedDict):
    addresses: list[str]
    """The hub service's, as host:port."""
    endpoint: Endpoint
    nodes: list[Entry]
    """Oldest first, so the first server leads."""
    shared_key: NotRequired[bool]
    """Whether the admins' shared key works from other machines than the servers."""
    certificates: NotRequired[dict[str, str]]
    """By each admin's own public key."""


def read(api: KubeClient) -> Directory:
    hub = api.get(f"/api/v1/namespaces/{NAMESPACE}/configmaps/{HUB}")
    if hub is None:
        raise FleetError("This cluster has no hub. Run the site playbook on its servers.")
    if not (settings := hub_settings.decode(hub)):
        raise FleetError(hub_settings.NO_HUB)
    registrations, nodes = (api.list(path) for path in (status.REGISTRATIONS, NODES))
    found, access = assemble(settings["addresses"], registrations, nodes, Reports.read(api)), ssh_access.read(api)
    certificates = {own.key: own.certificate for own in access.keys if own.expires > timestamp()}
    return {**found, "shared_key": access.shared, "certificates": certificates}


def assemble(
    addresses: Sequence[str], registrations: Iterable[Json], nodes: Iterable[Json], reports: Reports
) -> Directory:
    by_name = {name_of(node): node for node in nodes}
    # By the Node where there is one: a run registers its machines all at once, after the first server has started.
    ordered = sorted(
        registrations, key=lambda each: (by_name.get(name_of(each)) or each)["metadata"]["creationTimestamp"]
    )
    entries = [
        _entry(each, by_name.get(name_of(each)), reports) for each in ordered if not each["spec"].get("removing")
    ]
    return Directory(addresses=list(addresses), endpoint=reports.endpoint(), nodes=entries)


def _entry(registration: Json, node: Json | None, reports: Reports) -> Entry:
    spec, cards, tunnel = registration["spec"], status.cards(node or {}, ()), reports.state(registration)
    labels = labels_of(node)
    return Entry(
        name=name_of(registration),
        owner=spec.get("owner", ""),
        lent=bool(spec.get("lent")),
        # Playbooks trust servers with the cluster's secrets, so a label alone does not make a lent machine one.
        server=SERVER_LABEL in labels and not spec.get("lent"),
        status=status.derive(node)[0],
        product=cards["product"],
        cards=cards["count"],
        mode="nvidia" if cards["count"] else "none",
        tunnel=tunnel["state"] if tunnel else None,
        tunnel_port=spec.get("tunnelPort", 0),
        host_key=spec.get("hostKey", ""),
        remote_admin=bool(spec.get("remoteAdmin")),
        variables=spec.get("variables") or {},
    )
