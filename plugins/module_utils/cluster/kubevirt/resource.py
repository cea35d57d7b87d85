"""Our KubeVirt resource. Its list of cards is cards.py's, so that applying this one never touches that list."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from ..names import GROUP, SERVER_LABEL
from ..policy import covers
from ..resources import WHOLE
from ..rest import Json
from .names import LEFT_OUT_LABEL, MANAGED_BY, NAME, NAMESPACE, US

# Without it, a field that is no longer wanted would go unnoticed.
_DIGEST = f"{GROUP}/digest"


def wanted(extra: Json) -> Json:
    ours = {
        # Unset, deleting this resource deletes every VM.
        "uninstallStrategy": "BlockUninstallIfWorkloadsExist",
        # A kubelet cannot give its own Node this label.
        "infra": _placement({"key": SERVER_LABEL, "operator": "Exists"}, SERVER_LABEL),
        "workloads": _placement({"key": LEFT_OUT_LABEL, "operator": "DoesNotExist"}, WHOLE),
    }
    spec = _merged(ours, extra)
    digest = hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()
    metadata = {"name": NAME, "namespace": NAMESPACE, "labels": {MANAGED_BY: US}, "annotations": {_DIGEST: digest}}
    return {"apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": metadata, "spec": spec}


def is_stored(found: Json | None, resource: Json) -> bool:
    return covers(found, _without_blanks(resource))


def _without_blanks(value: Any) -> Any:
    """The operator writes the resource back without its false and zero fields."""
    if isinstance(value, dict):
        return {key: _without_blanks(each) for key, each in value.items() if each}
    return list(map(_without_blanks, value)) if isinstance(value, list) else value


def _placement(requirement: Json, taint: str) -> Json:
    required = {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}
    return {
        "nodePlacement": {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
            "tolerations": [{"key": taint, "operator": "Exists", "effect": "NoSchedule"}],
        }
    }


def _merged(ours: Any, theirs: Any) -> Any:
    """Tolerations add up, since a user who names one more does not mean to lose ours. Other lists replace."""
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return theirs
    merged = dict(ours)
    for key, value in theirs.items():
        if key == "tolerations" and isinstance(value, list):
            merged[key] = [*(each for each in ours.get(key, []) if each not in value), *value]
        elif value is not None:
            merged[key] = _merged(ours.get(key), value)
    return merged
