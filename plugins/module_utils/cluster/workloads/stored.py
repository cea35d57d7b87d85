"""What the records of jobs and of VMs share. The hub writes the spec of each, and the leading worker its status.

Tenants can only read them, so nobody gets a place in the queue, or another's name, by writing one.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, ClassVar

from ...kube.client import Json
from ...kube.objects import key_of
from ...kube.paths import collection
from ...nodes.names import GROUP, VERSION
from ..policy import Object, crd

TEXT, FREE = {"type": "string", "maxLength": 253}, {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


class Stored:
    """It is never changed: a write gives a new one."""

    KIND: ClassVar[str]
    status: Any

    def __init__(self, stored: Json) -> None:
        self.stored, self.spec, self.key = stored, stored["spec"], key_of(stored)
        self.status = stored.get("status") or {}
        self.pool, self.name, self.uid = (str(stored["metadata"].get(key)) for key in ("namespace", "name", "uid"))

    @classmethod
    def collection(cls, pool: str | None = None) -> str:
        return collection(f"{GROUP}/{VERSION}", cls.KIND, pool)

    @classmethod
    def wanted(cls, pool: str, name: str, spec: Mapping[str, Any]) -> Object:
        metadata = {"name": name, "namespace": pool}
        return {"apiVersion": f"{GROUP}/{VERSION}", "kind": cls.KIND, "metadata": metadata, "spec": dict(spec)}

    @classmethod
    def definition(cls, fields: Mapping[str, Object]) -> Object:
        spec = {"user": TEXT, "secret": TEXT, "options": FREE, "submitted": {"type": "number"}, **fields}
        properties = {"spec": {"type": "object", "required": ["options", "submitted"], "properties": spec}}
        columns = [
            {"name": path.rpartition(".")[2], "type": "string", "jsonPath": path}
            for path in (".spec.user", ".status.state")
        ]
        columns.append({"name": "age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
        schema = {"type": "object", "required": ["spec"], "properties": {**properties, "status": FREE}}
        return crd(cls.KIND, "Namespaced", schema, columns, subresources={"status": {}})

    @property
    def revision(self) -> int:
        return int(self.stored["metadata"]["resourceVersion"])

    @property
    def as_owner(self) -> Object:
        owner = {"apiVersion": f"{GROUP}/{VERSION}", "kind": self.KIND, "name": self.name, "uid": self.uid}
        return {**owner, "controller": True}


def stamp(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else ""
