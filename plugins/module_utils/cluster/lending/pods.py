"""Admission for what may run on a lent machine."""

from collections.abc import Collection

from ...nodes.lent_accounts import PROVISIONER, SYSTEM_NAMESPACES, SYSTEM_PREFIX, VOLUME_HELPER
from ...nodes.names import ADMITS_LABEL, GPU_WORK, GROUP
from ..cel import AGAIN_IF_CHANGED, check, is_gpu
from ..policy import Object, add, admission_policy, forbid_unless, mutating_policy
from ..pools.pool import LABEL as POOL_LABEL
from .nodes import ROSTER_BINDING, WITH_ROSTER, is_lent

NAME = "gpufleet-lent-pods"
# On the validating policy: the listed accounts, for those who must know them without the inventory.
LISTED = f"{GROUP}/accounts"
PROBE = "gpufleet-admission-probe"
NOT_LENT = {"key": ADMITS_LABEL, "operator": "DoesNotExist"}
NOT_GPU_ONLY = {"key": ADMITS_LABEL, "operator": "NotIn", "values": [GPU_WORK]}
TERMS = ["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"]
_BY_PROVISIONER = f"request.userInfo.username == {PROVISIONER!r}"
_NEW_PODS = {"resources": ["pods"], "operations": ["CREATE"]}


def _variables(spec: str, listed: Collection[str], of_daemon_set: str, excused: str = "false") -> list[Object]:
    """`spec` is the pod's. `barred` keeps it off every lent node, and `cardless` off those that take only GPU work."""
    priority = f"{spec}.?priorityClassName.orValue('')"
    containers = f"({spec}.containers + {spec}.?initContainers.orValue([]))"
    limits = "each.?resources.?limits.orValue({})"
    expressions = {
        "account": f"{spec}.?serviceAccountName.orValue('') == '' ? 'default' : {spec}.serviceAccountName",
        "listed": f"{excused} || request.namespace + '/' + variables.account in {sorted(listed)}",
        "system": f"request.namespace.startsWith({SYSTEM_PREFIX!r}) || request.namespace in {SYSTEM_NAMESPACES}",
        "trusted": (
            "variables.listed || (variables.account == 'default' && !variables.system)"
            f" || {POOL_LABEL!r} in namespaceObject.metadata.?labels.orValue({{}})"
        ),
        # A DaemonSet's pod, or a helper made for one node, serves that node alone.
        "critical": (
            f"!({of_daemon_set}) && ({priority}.endsWith('-cluster-critical')"
            f" || ({priority} == 'system-node-critical' && {spec}.?nodeName.orValue('') == ''))"
        ),
        # It takes that port from the owner's own service, before any firewall sees the packet.
        "hostPort": (
            f"!{spec}.?hostNetwork.orValue(false)"
            f" && {containers}.exists(each, each.?ports.orValue([]).exists(port, port.?hostPort.orValue(0) != 0))"
        ),
        "barred": "!variables.trusted || variables.critical || variables.hostPort",
        "cardless": (
            f"!variables.listed && !{containers}.exists(each,"
            f" {limits}.exists(name, {is_gpu('name')} && dyn(each.resources.limits[name]) != '0'))"
        ),
    }
    return [{"name": name, "expression": expression} for name, expression in expressions.items()]


def _affinity(spec: str) -> list[str]:
    """A pod may run where any one of its terms holds, so each term gets the condition, unless it has it."""
    steps = [*spec.split(".")[1:], *TERMS]

    def field(depth: int) -> str:
        return "object." + ".".join(steps[:depth])

    def path(depth: int) -> str:
        return "/" + "/".join(steps[:depth])

    def require(when: str, condition: Object) -> str:
        fresh = add(repr(path(-1)), f"{{{TERMS[-1]!r}: [{{'matchExpressions': [{_dynamic(condition)}]}}]}}")
        term = f"'{path(len(steps))}/' + string(index) + '/matchExpressions"
        present = f"it.key == {ADMITS_LABEL!r} && it.operator == {condition['operator']!r}"
        present += f" && it.?values.orValue([]) == {condition.get('values', [])}"
        # An empty term matches no node, and must not come to match most.
        lacks = f"has(term.matchExpressions) ? !term.matchExpressions.exists(it, {present}) : has(term.matchFields)"
        appended, first = add(f"{term}/-'", _dynamic(condition)), add(f"{term}'", f"[{_dynamic(condition)}]")
        return (
            f"!({when}) ? [] : !has({field(-1)}) ? [{fresh}]"
            f" : {field(len(steps))}.transformList(index, term, {lacks},"
            f" has(term.matchExpressions) ? {appended} : {first})"
        )

    # Each mutation sees what the one before it made.
    either = "(variables.barred || variables.cardless)"
    parents = [f"{either} && !has({field(depth)}) ? [{add(repr(path(depth)), '{}')}] : []" for depth in (-3, -2)]
    return [
        *parents,
        require("variables.barred", NOT_LENT),
        require("!variables.barred && variables.cardless", NOT_GPU_ONLY),
    ]


def _dynamic(values: Object) -> str:
    """The values of a map in an expression must be of one type."""
    return "{" + ", ".join(f"{key!r}: dyn({value!r})" for key, value in values.items()) + "}"


_OF_DAEMON_SET = "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"


def placing(version: str, listed: Collection[str]) -> list[Object]:
    """A DaemonSet is changed itself, or it would keep a pod waiting for each lent node, and never be ready."""
    template = "object.spec.template.spec"
    pods = {**AGAIN_IF_CHANGED, "variables": _variables("object.spec", listed, _OF_DAEMON_SET, _BY_PROVISIONER)}
    daemons = {**AGAIN_IF_CHANGED, "variables": _variables(template, listed, "true")}
    written = {"apiGroups": ["apps"], "resources": ["daemonsets"], "operations": ["CREATE", "UPDATE"]}
    helpers = {"matchConditions": [{"name": "the-provisioner", "expression": _BY_PROVISIONER}]}
    swap = ", ".join(add(repr(f"/spec/{key}"), repr(VOLUME_HELPER)) for key in ("serviceAccountName", "serviceAccount"))
    noted = add(repr("/metadata/annotations"), repr({LISTED: " ".join(sorted(listed))}))
    answer = f"request.dryRun && request.name == {PROBE!r} ? [{noted}] : []"
    return [
        *mutating_policy(version, VOLUME_HELPER, _NEW_PODS, helpers, [f"[{swap}]"], {}),
        *mutating_policy(version, NAME, _NEW_PODS, pods, _affinity("object.spec"), {}),
        # Last, so that its answer to the probe shows the others in force too.
        *mutating_policy(version, "gpufleet-lent-daemons", written, daemons, [*_affinity(template), answer], {}),
    ]


def checks(listed: Collection[str]) -> list[Object]:
    """For pods that skip the scheduler. Kubelet would turn one away, but being bound already yields its token."""
    spec = {
        **WITH_ROSTER,
        "matchConditions": [{"name": "bound", "expression": is_lent("object.spec.?nodeName.orValue('-')")}],
        "variables": _variables("object.spec", listed, _OF_DAEMON_SET),
        "validations": [
            forbid_unless(
                # With the labels of its choice, it would join a Service such as cluster DNS.
                "!('system:nodes' in request.userInfo.groups)",
                "a lent node may make no mirror pod",
            ),
            check(
                "variables.trusted",
                "object.spec.nodeName + ' is a lent machine, and its owner would get the token of the account '"
                " + request.namespace + '/' + variables.account + '. Use another node, or the account default"
                " outside the system namespaces, or add this one to hub_lent_accounts.'",
            ),
        ],
    }
    policy, binding = admission_policy(NAME, ["pods"], ["CREATE"], spec, ROSTER_BINDING)
    policy["metadata"]["annotations"] = {LISTED: " ".join(sorted(listed))}
    return [policy, binding]
