"""The HelmChart from which k3s installs the operator, and the chart's values."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from ...base.errors import FleetError
from ...base.values import BadSetting
from ...kube.client import Json, KubeClient
from ...kube.objects import is_terminating, labels_of
from ...nodes.names import OPERATOR_LABEL, SERVER_LABEL
from ..policy import Object
from ..sharing import settings as sharing
from ..sharing.names import SLICING_LABEL, BadConfig

NAME = NAMESPACE = "gpu-operator"
REPOSITORY, VERSION = "https://helm.ngc.nvidia.com/nvidia", "v26.7.0"
# Not in the operator's namespace: the chart's job runs beside this object, as a cluster admin.
PATH = f"/apis/helm.cattle.io/v1/namespaces/kube-system/helmcharts/{NAME}"
# On each object that is ours, with the format's version.
MARK, FORMAT = "gpufleet.io/gpu-operator-format", "1"
DIGEST = "GPUFLEET_DIGEST"
_EXTRA = "gpufleet.io/extra-values"
# Their accounts can make privileged pods, or change any Node or CRD. Helm's hooks go where the first two do.
_POWERFUL = (("operator",), ("node-feature-discovery", "master"), ("node-feature-discovery", "gc"))


def helm_chart(
    api: KubeClient, repository: str, version: str, extra: Mapping[str, Any], nodes: Sequence[Json]
) -> Object:
    """`nodes` are the operator's."""
    settings = sharing.Settings.from_object(api.get(sharing.PATH))
    content = json.dumps(values(settings, version, extra, nodes), indent=1, sort_keys=True)
    annotations = {_EXTRA: json.dumps(extra, sort_keys=True)}
    return {
        "apiVersion": "helm.cattle.io/v1",
        "kind": "HelmChart",
        "metadata": {"name": NAME, "namespace": "kube-system", "labels": {MARK: FORMAT}, "annotations": annotations},
        "spec": {
            "repo": repository,
            "chart": NAME,
            "version": version,
            "targetNamespace": NAMESPACE,
            "valuesContent": content,
        },
    }


def values(settings: sharing.Settings, version: str, extra: Mapping[str, Any], nodes: Sequence[Json]) -> Object:
    slicing = settings.operator_slicing(_usable_names(settings, nodes))
    plugin = {name: json.dumps(document, sort_keys=True) for name, document in slicing.items()}
    mig = {"config.yaml": json.dumps(settings.operator_mig(), sort_keys=True)}
    ours = {
        # The role nvidia_driver has put both on the machine.
        "driver": {"enabled": False},
        "toolkit": {"enabled": False},
        "mig": {"strategy": settings.mig_strategy},
        "devicePlugin": {
            "config": {"create": True, "name": "gpufleet-slicing", "default": settings.default_slicing, "data": plugin}
        },
        # With its own default the operator would label the guardians' nodes all-disabled too.
        "migManager": {"config": {"create": True, "name": "gpufleet-mig", "default": "", "data": mig}},
        # Its token can label any node, so it must not lie on a machine whose owner is root there.
        "node-feature-discovery": {"worker": {"nodeSelector": {OPERATOR_LABEL: "true"}}},
    }
    merged = _merge(extra, ours, "gpu_operator_values")
    for path in _POWERFUL:
        merged = _on_servers(merged, path)
    # These two do not watch their ConfigMap, so a change of it must change their pods.
    digest = hashlib.sha256(json.dumps([version, merged], sort_keys=True).encode()).hexdigest()[:16]
    for operand in ("devicePlugin", "gfd"):
        section = merged.get(operand, {})
        if not isinstance(section, dict) or not isinstance(section.get("env", []), list):
            raise BadSetting(f"gpu_operator_values.{operand}", "is not as the chart has it", "See its values.yaml.")
        merged[operand] = {**section, "env": [*section.get("env", []), {"name": DIGEST, "value": digest}]}
    return merged


def is_ours(found: Json) -> bool:
    version = labels_of(found).get(MARK)
    if version not in (None, FORMAT):
        raise FleetError("Another release of gpufleet has installed the GPU Operator. Use that one.")
    return version is not None


def is_chosen(node: Json) -> bool:
    return labels_of(node).get(OPERATOR_LABEL) == "true"


def follow_sharing(api: KubeClient, nodes: list[Json]) -> list[str]:
    """Keep the operator's configurations the same as the guardians'."""
    chosen = list(filter(is_chosen, nodes))
    found = api.get(PATH) if chosen else None
    if not found or not is_ours(found) or is_terminating(found):
        return []
    spec, extra = found["spec"], json.loads(found["metadata"]["annotations"][_EXTRA])
    content = helm_chart(api, spec["repo"], spec["version"], extra, chosen)["spec"]["valuesContent"]
    if content == spec["valuesContent"]:
        return []
    same = {"resourceVersion": found["metadata"]["resourceVersion"]}
    api.patch(PATH, {"metadata": same, "spec": {"valuesContent": content}})
    return ["Gave the GPU Operator the fleet's time-slicing and MIG configurations."]


def _usable_names(settings: sharing.Settings, nodes: Sequence[Json]) -> list[str]:
    """One node's bad label must not keep the others from their configurations."""
    usable = []
    for name in sorted({labels_of(node).get(SLICING_LABEL, "") for node in nodes} - {""}):
        try:
            settings.operator_slicing([name])
        except BadConfig:
            continue
        usable.append(name)
    return usable


def _on_servers(section: Object, path: Sequence[str], where: str = "gpu_operator_values") -> Object:
    """A place that the user has chosen stands, since it may rule the servers out."""
    if not isinstance(section, Mapping):
        raise BadSetting(where, "is not as the chart has it", "See its values.yaml.")
    if path:
        return {**section, path[0]: _on_servers(section.get(path[0]) or {}, path[1:], f"{where}.{path[0]}")}
    chosen = section.get("nodeSelector") or section.get("affinity")
    return section if chosen else {**section, "nodeSelector": {SERVER_LABEL: "true"}}


def _merge(given: Mapping[str, Any], ours: Mapping[str, Any], where: str) -> Object:
    merged = dict(given)
    for key, value in ours.items():
        if key not in given or given[key] == value:
            merged[key] = value
        elif isinstance(value, dict) and isinstance(given[key], Mapping):
            merged[key] = _merge(given[key], value, f"{where}.{key}")
        else:
            raise BadSetting(f"{where}.{key}", "is gpufleet's to set", "Remove it.")
    return merged
