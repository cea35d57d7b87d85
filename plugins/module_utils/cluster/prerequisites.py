"""Refusals for a cluster that lacks what a change relies on."""

from ..base.errors import Denied
from ..kube.client import KubeClient
from .policy import mutating_policies, served_version


class NotYet(Denied):
    """Something is missing that the site playbook brings, so a check of that playbook may go on."""


def not_set_up(what: str) -> NotYet:
    return NotYet(503, "not_set_up", f"This cluster is not set up for {what}. Run the site playbook on its servers.")


def require_mutation(api: KubeClient, policy: str, purpose: str) -> None:
    if not (version := served_version(api)):
        found = f"This Kubernetes serves no MutatingAdmissionPolicy, which gpufleet needs for {purpose}."
        raise Denied(409, "old_kubernetes", f"{found} Upgrade to 1.36.")
    if not api.get(mutating_policies(version, "MutatingAdmissionPolicyBinding"), policy):
        raise not_set_up(purpose)
