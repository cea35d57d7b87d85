"""What reservations, pools and the taint keep in every cluster. Role `hub` applies it."""

from __future__ import annotations

from ...nodes.names import GROUP, NAMESPACE
from ..policy import RBAC, Object, rule
from ..reservations import index, reservation_policy
from ..reservations.reservation import DEFINITION, PLURAL
from . import ceiling_policy, pool_policy, spare, taint, tenants

_READERS = "gpufleet-reservation-readers"

OBJECTS: list[Object] = [
    DEFINITION,
    # Its data is written with each reservation.
    {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": index.NAME, "namespace": NAMESPACE}},
    *reservation_policy.OBJECTS,
    *pool_policy.OBJECTS,
    *ceiling_policy.OBJECTS,
    tenants.CLUSTER_ROLE,
    {
        "apiVersion": f"{RBAC}/v1",
        "kind": "ClusterRole",
        "metadata": {"name": _READERS},
        "rules": [rule(GROUP, [PLURAL], ["get", "list", "watch"])],
    },
    {
        "apiVersion": f"{RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": _READERS},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": _READERS},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "system:nodes"}],
    },
]
HUB_RULES = [
    rule(GROUP, [PLURAL], ["get", "list", "watch", "create", "update", "delete"]),
    rule("", ["namespaces", "resourcequotas"], ["get", "list"]),
]
HUB_NAMESPACE_RULES = [rule("", ["configmaps"], ["get", "update"], [index.NAME])]


def mutations(version: str) -> list[Object]:
    """`version` is the one in which the cluster serves MutatingAdmissionPolicy."""
    return [
        *reservation_policy.renaming(version),
        *pool_policy.accounting(version),
        *pool_policy.no_raw_sockets(version),
        *spare.offering(version),
        *ceiling_policy.defaults(version),
        *taint.tolerating(version),
    ]
