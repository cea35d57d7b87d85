"""Whether the cluster has the admission that a change relies on."""

from __future__ import annotations

from ...base.errors import Denied
from ..policy import mutating_policies, served_version
from ..store import Store
from .outcome import not_set_up


def require_mutation(store: Store, policy: str, purpose: str) -> None:
    if not (version := served_version(store.api)):
        found = f"This Kubernetes serves no MutatingAdmissionPolicy, which gpufleet needs for {purpose}."
        raise Denied(409, "old_kubernetes", f"{found} Upgrade to 1.36.")
    if not store.api.get(mutating_policies(version, "MutatingAdmissionPolicyBinding"), policy):
        raise not_set_up(purpose)
