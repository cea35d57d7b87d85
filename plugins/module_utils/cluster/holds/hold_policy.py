"""Admission for holds. Without it, a kubelet may rewrite its Node's annotations and undo any cordon."""

from ...nodes.drain import LAUNCHER, VM_LABEL
from ...nodes.holds import CORDON, MODE_SWITCH, OWNER, PREFIX
from ...nodes.names import GROUP, HUB_USER, SHARED_USERS
from ..policy import BY_HUB, admission_policy, forbid_unless, rule

NAME = "gpufleet-holds"
OWNER_KEY, SWITCH_KEY, CORDON_KEY = (repr(PREFIX + holder) for holder in (OWNER, MODE_SWITCH, CORDON))

HUB_RULES = [
    rule("", ["nodes"], ["patch"]),
    # Admission narrows the deletion to the pods of VMs.
    rule("", ["pods"], ["list", "delete"]),
    rule("", ["pods/eviction"], ["create"]),
    rule(GROUP, ["nodeholdsets"], ["get", "list", "create", "update", "delete"]),
]


def _variables() -> dict[str, str]:
    def keys(node: str) -> str:
        return f"{node}.metadata.?annotations.orValue({{}}).filter(key, key.startsWith({PREFIX!r}))"

    def foreign(cordoned: str, held: str) -> str:
        return f"variables.{cordoned} && (size(variables.{held}) == 0 || {CORDON_KEY} in variables.{held})"

    return {
        "held": keys("object"),
        "wasHeld": f"oldObject == null ? [] : {keys('oldObject')}",
        "touched": (
            "(variables.held + variables.wasHeld).filter(key, !(key in variables.held && key in variables.wasHeld)"
            " || object.metadata.annotations[key] != oldObject.metadata.annotations[key])"
        ),
        "cordoned": "object.?spec.?unschedulable.orValue(false)",
        "wasCordoned": "oldObject != null && oldObject.?spec.?unschedulable.orValue(false)",
        "foreign": foreign("cordoned", "held"),
        "wasForeign": foreign("wasCordoned", "wasHeld"),
        # Such a write always passes, so that kubelet can report whatever state its Node is in.
        "untouched": "size(variables.touched) == 0 && variables.cordoned == variables.wasCordoned",
        "kubelet": "'system:nodes' in request.userInfo.groups",
        "shared": f"request.userInfo.username in {SHARED_USERS!r}",
    }


def _rules() -> list[tuple[str, str]]:
    by_kubelet = "variables.untouched || !variables.kubelet"
    return [
        (
            "variables.untouched || !variables.shared",
            "a credential that all nodes share may not change holds or cordons",
        ),
        (
            f"{by_kubelet} || variables.touched.all(key, key in [{OWNER_KEY}, {SWITCH_KEY}, {CORDON_KEY}])",
            "a node may change only its owner's hold, and that of a mode switch",
        ),
        (
            f"{by_kubelet} || (variables.foreign == variables.wasForeign && variables.held != [{CORDON_KEY}])",
            "a node may neither set nor lift a plain cordon: use `gpufleet node pause` and `gpufleet node resume`",
        ),
        (
            "variables.untouched || variables.cordoned || size(variables.held) == 0",
            "a node stays cordoned while holds stand: see `gpufleet node status` and `gpufleet node resume`",
        ),
        (
            # The garbage collector would delete a Node whose owner is gone, and the new one would have no holds.
            "!(variables.kubelet || variables.shared) || object.metadata.?ownerReferences.orValue([])"
            " == (oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([]))",
            "a node may not set owner references on a Node",
        ),
        (
            f"request.userInfo.username != {HUB_USER!r} || (object.metadata.?labels == oldObject.metadata.?labels"
            " && object.spec.?taints == oldObject.spec.?taints && (variables.foreign || !variables.wasForeign))",
            "the hub may change no label or taint, and lift no plain cordon",
        ),
    ]


OBJECTS = admission_policy(
    NAME,
    # A write to the status keeps the spec, but can change the metadata.
    ["nodes", "nodes/status"],
    ["CREATE", "UPDATE"],
    {
        "variables": [{"name": name, "expression": expression} for name, expression in _variables().items()],
        "validations": [forbid_unless(check, text) for check, text in _rules()],
    },
)
OBJECTS += admission_policy(
    "gpufleet-vm-shutdown",
    ["pods"],
    ["DELETE"],
    {
        **BY_HUB,
        "validations": [
            {
                "expression": f"oldObject.metadata.?labels.orValue({{}})[?{VM_LABEL!r}].orValue('') == {LAUNCHER!r}",
                "message": "the hub may delete only the pod of a VM",
                "reason": "Forbidden",
            }
        ],
    },
)
