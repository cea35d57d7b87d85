"""Secrets in a pool: a job's variables, for as long as a job that has them is unfinished, and a VM's first boot."""

from __future__ import annotations

import base64
import hashlib
import json
import time
from collections.abc import Collection, Mapping

from ...kube.client import Json, KubeClient
from ...kube.errors import Conflict
from ...kube.objects import annotations_of, name_of
from ...kube.paths import collection
from ...nodes.names import GROUP

# Its value is the format's version.
LABEL = f"{GROUP}/job-secrets"
_USED = f"{GROUP}/used"
# Its job is stored a moment later.
_KEPT_UNUSED = 300


def store(api: KubeClient, pool: str, user: str, values: Mapping[str, str]) -> str:
    """Jobs with the same values share one, or a long queue would meet the pool's ceiling on Secrets."""
    name = name_for(user, values)
    api.apply(wanted(pool, name, values))
    return name


def wanted(pool: str, name: str, values: Mapping[str, str], label: str = LABEL) -> Json:
    metadata = {"name": name, "namespace": pool, "labels": {label: "1"}, "annotations": {_USED: f"{time.time():.0f}"}}
    data = {key: base64.b64encode(value.encode(errors="surrogateescape")).decode() for key, value in values.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


def name_for(user: str, values: Mapping[str, str]) -> str:
    """Only those who may read the Secret see this name."""
    return f"job-{hashlib.sha256(json.dumps([user, dict(values)], sort_keys=True).encode()).hexdigest()[:20]}"


def remove_unused(api: KubeClient, pool: str, used: Collection[str], label: str = LABEL) -> None:
    path = collection("v1", "Secret", pool)
    for found in api.list(path, labelSelector=f"{label}=1"):
        stamp = annotations_of(found).get(_USED, "")
        if name_of(found) not in used and stamp.isdecimal() and time.time() - float(stamp) > _KEPT_UNUSED:
            try:
                api.delete(
                    path, name_of(found), {"preconditions": {"resourceVersion": found["metadata"]["resourceVersion"]}}
                )
            except Conflict:
                continue
