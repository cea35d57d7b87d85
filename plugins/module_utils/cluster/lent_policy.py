"""Admission for lent machines: they carry a label that they cannot shed, and some pods keep away from it."""

from __future__ import annotations

from .api import Api, ClusterError, Place
from .names import LENT_KEY, LENT_LABEL, NAMESPACE, ROSTER
from .policy import NOT_BY_HUB, Object, add, mutating_policy

GROUP = "admissionregistration.k8s.io"
# Best first. Kubernetes 1.36 has v1; 1.34 and 1.35 have v1beta1, behind a feature gate.
VERSIONS = ("v1", "v1beta1")
NOT_SERVED = (
    "This Kubernetes serves no MutatingAdmissionPolicy, so cluster-critical pods and hostPorts are not kept off lent "
    "machines. Upgrade to 1.36."
)

_CLASS = "object.spec.?priorityClassName.orValue('')"
_OF_DAEMON_SET = "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
# k3s calls metrics-server node-critical. A DaemonSet's pod, or a helper made for one node, serves that node alone.
_CRITICAL = (
    f"!{_OF_DAEMON_SET} && ({_CLASS}.endsWith('-cluster-critical')"
    f" || ({_CLASS} == 'system-node-critical' && object.spec.?nodeName.orValue('') == ''))"
)
# A hostPort takes that port from the owner's own service, before any firewall sees the packet.
_HOST_PORT = (
    "!object.spec.?hostNetwork.orValue(false) && [object.spec.containers, object.spec.?initContainers.orValue([])]"
    ".exists(group, group.exists(each, each.?ports.orValue([]).exists(port, port.?hostPort.orValue(0) != 0)))"
)


def served_version(api: Api) -> str | None:
    for version in VERSIONS:
        try:
            api.list(Place(f"{GROUP}/{version}", "MutatingAdmissionPolicy"))
        except ClusterError as error:
            if error.status != 404:
                raise
        else:
            return version
    return None


def objects(version: str) -> list[Object]:
    return [*_mark(version), *_keep_away(version)]


def _mark(version: str) -> list[Object]:
    """The label follows the registration, at every write. A write to the status can change labels too."""
    lent = f"object.metadata.name in params.?data.orValue({{}})[?'{LENT_KEY}'].orValue('').split(' ')"
    path = f"'/metadata/labels/{LENT_LABEL.replace('/', '~1')}'"
    value = f"object.metadata.?labels.orValue({{}})[?'{LENT_LABEL}']"
    patches = (
        f"({lent}) ? (has(object.metadata.labels) ? [{add(path, repr('true'))}]"
        f" : [{add(repr('/metadata/labels'), repr({LENT_LABEL: 'true'}))}])"
        f" : {value}.hasValue() ? [JSONPatch{{op: 'remove', path: {path}}}] : []"
    )
    spec = {"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}, **NOT_BY_HUB}
    # Without the roster no Node can be made, and those that exist must still be able to report.
    binding = {"paramRef": {"name": ROSTER, "namespace": NAMESPACE, "parameterNotFoundAction": "Allow"}}
    rule = {"resources": ["nodes", "nodes/status"], "operations": ["CREATE", "UPDATE"]}
    return mutating_policy(version, "gpufleet-lent-label", rule, spec, [patches], binding)


def _keep_away(version: str) -> list[Object]:
    """A pod may run where any one of its terms holds, so each term gets the condition."""
    steps = ["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"]
    field, path = "object." + ".".join(steps), "/" + "/".join(steps)
    # Each mutation sees what the one before it made.
    parents = [
        f"has(object.{'.'.join(steps[:depth])}) ? [] : [{add(repr('/' + '/'.join(steps[:depth])), '{}')}]"
        for depth in (2, 3)
    ]
    away = f"{{'key': '{LENT_LABEL}', 'operator': 'DoesNotExist'}}"
    fresh = add(repr(path.rpartition("/")[0]), f"{{'nodeSelectorTerms': [{{'matchExpressions': [{away}]}}]}}")
    term = f"'{path}/' + string(index) + '/matchExpressions"
    appended, first = add(f"{term}/-'", away), add(f"{term}'", f"[{away}]")
    # An empty term matches no node, and must not come to match most.
    terms = (
        f"!has({field.rpartition('.')[0]}) ? [{fresh}] : {field}.transformList(index, term,"
        " has(term.matchExpressions) || has(term.matchFields),"
        f" has(term.matchExpressions) ? {appended} : {first})"
    )
    spec = {"matchConditions": [{"name": "critical-or-host-port", "expression": f"({_CRITICAL}) || ({_HOST_PORT})"}]}
    rule = {"resources": ["pods"], "operations": ["CREATE"]}
    return mutating_policy(version, "gpufleet-lent-pods", rule, spec, [*parents, terms], {})
