"""How KubeVirt merges the resource's placement into a component's pod."""

from lab.guest.k3s.kube import Object

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_ROLES = (CONTROL_PLANE, "node-role.kubernetes.io/master")


def required(*terms: list[Object]) -> Object:
    selector = {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": selector}}


ON_SERVERS: Object = {
    "affinity": required(*([{"key": role, "operator": "Exists"}] for role in _ROLES)),
    "tolerations": [{"key": role, "operator": "Exists", "effect": "NoSchedule"} for role in _ROLES],
}


def placed(pod: Object, placement: Object) -> Object:
    """The pod's own selector wins. Terms of affinity are appended, so that either side's suffices."""
    selector = {"kubernetes.io/os": "linux", **placement.get("nodeSelector", {}), **pod.get("nodeSelector", {})}
    added: Object = {key: placement[key] for key in ("affinity", "tolerations") if key in placement}
    return _appended(pod, added) | {"nodeSelector": selector}


def _appended(own: Object, added: Object) -> Object:
    merged = dict(own)
    for key, value in added.items():
        merged[key] = _appended(own.get(key, {}), value) if isinstance(value, dict) else [*own.get(key, []), *value]
    return merged
