"""Admission for the credential that all k3s agents share. RBAC lets it rewrite any Node, for flannel's sake."""

from ...nodes.names import SHARED_USERS
from ..policy import admission_policy, forbid_unless

NAME = "gpufleet-shared-credential"
PREFIX = "flannel.alpha.coreos.com/"
_ADDRESSES = [f"{PREFIX}public-ip", f"{PREFIX}public-ipv6"]
# All that flannel writes as it starts.
_ANNOTATIONS = [PREFIX + key for key in ("kube-subnet-manager", "backend-type", "backend-data", "backend-v6-data")]
# Where a node's own kubelet states its addresses.
_STATED = ["k3s.io/internal-ip", "k3s.io/external-ip", *(f"{key}-overwrite" for key in _ADDRESSES)]
_KEPT = ("?spec", "?status", "metadata.?labels", "metadata.?finalizers", "metadata.?generateName")

_VARIABLES = {
    "now": "object.metadata.?annotations.orValue({})",
    "before": "oldObject.metadata.?annotations.orValue({})",
    "touched": "variables.now.filter(key, variables.before[?key] != variables.now[?key])",
    "stated": f"{_STATED}.map(key, variables.before[?key].orValue('')).join(',').split(',')",
}

OBJECTS = admission_policy(
    NAME,
    ["nodes", "nodes/status"],
    ["UPDATE"],
    {
        "matchConditions": [{"name": "shared", "expression": f"request.userInfo.username in {SHARED_USERS!r}"}],
        "variables": [{"name": name, "expression": expression} for name, expression in _VARIABLES.items()],
        "validations": [
            forbid_unless(
                " && ".join(f"object.{part} == oldObject.{part}" for part in _KEPT)
                + " && variables.before.all(key, key in variables.now)"
                + f" && variables.touched.all(key, key in {_ANNOTATIONS + _ADDRESSES})",
                "a credential that all nodes share may only set flannel's annotations",
            ),
            forbid_unless(
                # A first address may be any, since flannel can be told to use another interface than k3s.
                f"variables.touched.all(key, !(key in {_ADDRESSES}) || !(key in variables.before)"
                " || variables.now[key] in variables.stated)",
                "flannel's address of a node may change only to one that the node itself has stated. "
                "If that is this node's new address, set node-ip or node-external-ip to it",
            ),
        ],
    },
)
