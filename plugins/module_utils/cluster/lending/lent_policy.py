"""Admission for lent machines, most of which needs mutating policies."""

from __future__ import annotations

from collections.abc import Collection

from ...nodes import lent_accounts
from ..policy import Object
from . import nodes, pods

NOT_SERVED = (
    "This Kubernetes serves no MutatingAdmissionPolicy, so system pods cannot be kept off lent machines, and no "
    "further one can join. Upgrade k3s to 1.34 or later."
)


def objects(version: str | None, listed: Collection[str] = lent_accounts.BUILT_IN) -> list[Object]:
    mutations = [*nodes.marking(version), *pods.placing(version, listed)] if version else []
    return [*lent_accounts.OBJECTS, *nodes.checks(bool(version)), *pods.checks(listed), *mutations]
