"""Admission for lent machines, most of which needs mutating policies."""

from __future__ import annotations

from collections.abc import Collection

from ...kube.client import KubeClient
from ...kube.paths import collection
from ...nodes import lent_accounts
from ..policy import Object
from . import nodes, pods

GROUP = "admissionregistration.k8s.io"
# Best first. Kubernetes 1.36 has v1; 1.34 and 1.35 have v1beta1, behind a feature gate.
VERSIONS = ("v1", "v1beta1")
NOT_SERVED = (
    "This Kubernetes serves no MutatingAdmissionPolicy, so system pods cannot be kept off lent machines, and no "
    "further one can join. Upgrade k3s to 1.34 or later."
)


def policies(version: str) -> str:
    return collection(f"{GROUP}/{version}", "MutatingAdmissionPolicy")


def served_version(api: KubeClient) -> str | None:
    return next((version for version in VERSIONS if api.get(policies(version))), None)


def objects(version: str | None, listed: Collection[str] = lent_accounts.BUILT_IN) -> list[Object]:
    mutations = [*nodes.marking(version), *pods.placing(version, listed)] if version else []
    return [*lent_accounts.OBJECTS, *nodes.checks(bool(version)), *pods.checks(listed), *mutations]
