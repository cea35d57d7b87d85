"""Every object that role `hub` keeps in the cluster. An area adds its own to POLICIES and to the hub's rules."""

from __future__ import annotations

from ...kube.objects import config_map
from ...nodes.names import ACCOUNT_SECRET, GROUP, HUB, NAMESPACE, ROSTER, TLS_SECRET
from ...nodes.tunnel_layout import REPORTS
from .. import node_events
from ..capacity import clusters
from ..holds import hold_policy
from ..operations import long_operations
from ..policy import Object, rule
from ..pools import objects as tenancy
from ..records import RECORDS
from ..sharing import settings as sharing
from . import admission, flannel_policy

_RBAC = "rbac.authorization.k8s.io"
_KEEP = ("get", "list", "create", "update", "delete")

# These come before the hub's rights, some of which they limit.
POLICIES: list[Object] = [
    *admission.OBJECTS,
    *hold_policy.OBJECTS,
    *flannel_policy.OBJECTS,
    *tenancy.OBJECTS,
]

# What the hub's ServiceAccount may do, in the whole cluster and by namespace.
CLUSTER_RULES: list[Object] = [
    rule(GROUP, ["noderegistrations", "namereservations"], _KEEP),
    rule("", ["nodes"], ["get", "list", "delete"]),
    rule("", ["persistentvolumes"], ["list"]),
    *hold_policy.HUB_RULES,
    *clusters.HUB_RULES,
    *tenancy.HUB_RULES,
]
NAMESPACE_RULES: dict[str, list[Object]] = {
    NAMESPACE: [
        rule(GROUP, ["users", "registrationtokens"], _KEEP),
        rule("", ["configmaps"], ["get"], [HUB, REPORTS]),
        rule("", ["configmaps"], ["get", "update"], [ROSTER]),
        rule("", ["secrets"], ["get"], [TLS_SECRET]),
        *clusters.HUB_NAMESPACE_RULES,
        *tenancy.HUB_NAMESPACE_RULES,
        *long_operations.HUB_RULES,
        *sharing.HUB_RULES,
    ],
    node_events.NAMESPACE: node_events.HUB_RULES,
    "kube-system": [rule("", ["secrets"], ["create", "delete"])],
}


def objects() -> list[Object]:
    """In the order in which they are applied."""
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": restricted}},
        *(record.definition() for record in RECORDS),
        long_operations.definition(),
        # Its data is the hub's to write.
        config_map(NAMESPACE, ROSTER),
        *sharing.OBJECTS,
        *POLICIES,
        {
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": HUB, "namespace": NAMESPACE},
            "automountServiceAccountToken": False,
        },
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "kubernetes.io/service-account-token",
            "metadata": {
                "name": ACCOUNT_SECRET,
                "namespace": NAMESPACE,
                "annotations": {"kubernetes.io/service-account.name": HUB},
            },
        },
        *_grant("ClusterRole", {"name": HUB}, CLUSTER_RULES),
        *(
            granted
            for namespace, rules in NAMESPACE_RULES.items()
            for granted in _grant("Role", {"name": HUB, "namespace": namespace}, rules)
        ),
    ]


def _grant(kind: str, metadata: Object, rules: list[Object]) -> list[Object]:
    return [
        {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": f"{kind}Binding",
            "metadata": metadata,
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": HUB},
            "subjects": [{"kind": "ServiceAccount", "name": HUB, "namespace": NAMESPACE}],
        },
    ]
