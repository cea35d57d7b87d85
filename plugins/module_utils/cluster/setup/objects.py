"""Every object that role `hub` keeps in the cluster. An area adds its own to POLICIES and to the hub's rules."""

from ...kube.objects import config_map
from ...nodes.access.tunnel_layout import REPORTS
from ...nodes.names import ACCOUNT_SECRET, GROUP, HUB, NAMESPACE, PEOPLE_NAMESPACE, ROSTER, TLS_SECRET
from ...nodes.status import LEASE_NAMESPACE
from .. import audit_log, node_events
from ..capacity import clusters
from ..data import settings as data
from ..holds import hold_policy
from ..identity import accounts, provider, ssh_access
from ..monitoring import findings
from ..operations import long_operations
from ..policy import Object, grant, rule, service_account
from ..pools import objects as tenancy
from ..records import RECORDS
from ..sharing import settings as sharing
from ..usage import days as usage
from ..vms import record as vms
from ..workloads import record as jobs
from ..workloads import waits
from . import admission, flannel_policy

_KEEP = ("get", "list", "create", "update", "delete")

# These come before the hub's rights, some of which they limit.
POLICIES: list[Object] = [
    *admission.OBJECTS,
    *hold_policy.OBJECTS,
    *flannel_policy.OBJECTS,
    *tenancy.OBJECTS,
    *accounts.OBJECTS,
]

# What the hub's ServiceAccount may do, in the whole cluster and by namespace.
CLUSTER_RULES: list[Object] = [
    rule(GROUP, ["noderegistrations", "namereservations"], _KEEP),
    rule("", ["nodes"], ["get", "list", "delete"]),
    rule("", ["persistentvolumes"], ["list"]),
    *hold_policy.HUB_RULES,
    *clusters.HUB_RULES,
    *tenancy.HUB_RULES,
    *jobs.HUB_RULES,
    *vms.HUB_RULES,
    *accounts.HUB_RULES,
    *usage.HUB_RULES,
]
NAMESPACE_RULES: dict[str, list[Object]] = {
    NAMESPACE: [
        rule(GROUP, ["users", "registrationtokens", "signinblocks"], _KEEP),
        rule("", ["configmaps"], ["get"], [HUB, REPORTS]),
        rule("", ["configmaps"], ["get", "update"], [ROSTER]),
        rule("", ["secrets"], ["get"], [TLS_SECRET]),
        *clusters.HUB_NAMESPACE_RULES,
        *tenancy.HUB_NAMESPACE_RULES,
        *data.HUB_NAMESPACE_RULES,
        *audit_log.HUB_RULES,
        *long_operations.HUB_RULES,
        *waits.HUB_RULES,
        *sharing.HUB_RULES,
        *ssh_access.HUB_RULES,
        *provider.HUB_RULES,
        *findings.HUB_RULES,
    ],
    PEOPLE_NAMESPACE: accounts.HUB_NAMESPACE_RULES,
    LEASE_NAMESPACE: [rule("coordination.k8s.io", ["leases"], ["get", "list"])],
    node_events.NAMESPACE: node_events.HUB_RULES,
    "kube-system": [rule("", ["secrets"], ["create", "delete"])],
}


def objects() -> list[Object]:
    """In the order in which they are applied."""
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    hub = {"kind": "ServiceAccount", "name": HUB, "namespace": NAMESPACE}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": restricted}},
        *(record.definition() for record in RECORDS),
        long_operations.definition(),
        jobs.definition(),
        vms.definition(),
        usage.DEFINITION,
        audit_log.definition(),
        # Its data is the hub's to write.
        config_map(NAMESPACE, ROSTER),
        *sharing.OBJECTS,
        *POLICIES,
        *service_account(HUB, ACCOUNT_SECRET),
        *grant(HUB, CLUSTER_RULES, hub),
        *(each for namespace, rules in NAMESPACE_RULES.items() for each in grant(HUB, rules, hub, namespace)),
    ]
