"""Where the API server keeps objects. A collection is known by its path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote


def collection(api_version: str, kind: str, namespace: str | None = None) -> str:
    """Without a namespace, it holds the objects of all."""
    singular = kind.lower()
    plural = f"{singular[:-1]}ies" if singular.endswith("y") else singular + ("es" if singular.endswith("s") else "s")
    group = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    return f"{member(f'{group}/namespaces', namespace)}/{plural}" if namespace else f"{group}/{plural}"


def collection_of(found: Mapping[str, Any]) -> str:
    return collection(found["apiVersion"], found["kind"], found["metadata"].get("namespace"))


def member(path: str, name: str) -> str:
    return f"{path}/{quote(name, safe='')}"


def path_of(found: Mapping[str, Any]) -> str:
    return member(collection_of(found), found["metadata"]["name"])


NAMESPACES = collection("v1", "Namespace")
NODES = collection("v1", "Node")
PODS = collection("v1", "Pod")
SYSTEM_SECRETS = collection("v1", "Secret", "kube-system")
