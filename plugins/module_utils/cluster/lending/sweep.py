"""Admission sees only what is written. This brings in line what was there before a policy, or before a loan."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from ...base.errors import FleetError
from ...base.waiting import wait_until
from ...kube.client import Json, KubeClient
from ...kube.errors import Conflict, NotFound
from ...kube.objects import annotations_of, dig, key_of, labels_of, name_of
from ...kube.paths import NAMESPACES, NODES, PODS, collection, path_of
from ...nodes import lent_accounts
from ...nodes.names import ADMITS_LABEL, LENT_KEY, NAMESPACE, ROSTER
from ...nodes.resources import is_gpu
from ..pools.pool import LABEL as POOL_LABEL
from . import pods

GRACE_SECONDS = 10
_POLICY = f"/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/{pods.NAME}"
_RESTARTED_ELSEWHERE = ("DaemonSet", "ReplicaSet", "StatefulSet")
# An object that was written or deleted meanwhile has been through admission, or needs nothing.
_OVERTAKEN = (NotFound, Conflict)


class Change(NamedTuple):
    text: str
    make: Callable[[], object]


class Sweep:
    """`changes` says what is to be done, and `left` what is tenants' work and is left to end by itself."""

    def __init__(self, api: KubeClient, listed: list[str] | None = None) -> None:
        """Without `listed`, it goes by the policy that is stored."""
        self._api = api
        self.changes: list[Change] = []
        self.left: list[str] = []
        self._ending: list[Json] = []
        roster = api.get(collection("v1", "ConfigMap", NAMESPACE), ROSTER) or {}
        lent = roster.get("data", {}).get(LENT_KEY, "").split()
        if lent and listed is None and (policy := api.get(_POLICY)):
            listed = policy["metadata"]["annotations"][pods.LISTED].split()
        if lent and listed:
            self._look(lent, listed)

    def run(self) -> list[str]:
        for change in self.changes:
            with suppress(*_OVERTAKEN):
                change.make()
        if self._ending:
            self._finish()
        return [change.text for change in self.changes]

    def _look(self, lent: list[str], listed: list[str]) -> None:
        for node in self._api.each(NODES):
            if name_of(node) in lent and ADMITS_LABEL not in labels_of(node):
                self._label(name_of(node))
        for daemons in self._api.each("/apis/apps/v1/daemonsets"):
            self._place(daemons)
        pools = [name_of(each) for each in self._api.each(NAMESPACES, labelSelector=POOL_LABEL)]
        others = ",".join(["spec.nodeName!=", *(f"metadata.namespace!={pool}" for pool in pools)])
        for pod in self._api.each(PODS, fieldSelector=others):
            account = pod["spec"].get("serviceAccountName") or "default"
            if pod["spec"]["nodeName"] in lent and not lent_accounts.may_land(_namespace(pod), account, listed, pools):
                self._end(pod, account)

    def _label(self, name: str) -> None:
        """Admission fills an empty write in. A node that is switched off would not write."""
        path = f"/api/v1/nodes/{name}/status"
        self.changes.append(Change(f"Label {name} as lent", lambda: self._api.patch(path, {})))

    def _place(self, daemons: Json) -> None:
        """Admission is asked what it would make of the DaemonSet as its author wrote it."""
        bare = copy.deepcopy(daemons)
        _strip(bare["spec"]["template"]["spec"])
        try:
            placed = self._api.replace(bare, dry_run=True)
        except _OVERTAKEN:
            return
        if _conditions(placed) != _conditions(daemons):
            verb = "Keep {} off lent machines" if _conditions(placed) else "Let {} onto lent machines"
            text = verb.format(f"the DaemonSet {key_of(daemons)}")
            self.changes.append(Change(text, partial(self._api.replace, bare)))

    def _end(self, pod: Json, account: str) -> None:
        """A finished pod goes too, since its node can ask for its token for as long as it is stored."""
        where = f"{key_of(pod)} on the lent machine {pod['spec']['nodeName']}"
        if _is_tenants_work(pod):
            self.left.append(
                f"The pod {where} is left to finish. Until then that machine's owner can use its account, {account}."
            )
        else:
            self._ending.append(pod)
            self.changes.append(Change(f"Delete the pod {where}", lambda: self._delete(pod, GRACE_SECONDS)))

    def _finish(self) -> None:
        """A token dies with its pod's object, and an owner's kubelet need never let that go."""

        def gone() -> bool:
            for pod in list(self._ending):
                now = (self._api.get(path_of(pod)) or {}).get("metadata", {})
                if now.get("uid") != pod["metadata"]["uid"]:
                    self._ending.remove(pod)
                elif datetime.fromisoformat(now.get("deletionTimestamp", "0001-01-01T00:00Z")) <= datetime.now(UTC):
                    with suppress(*_OVERTAKEN):
                        self._delete(pod, 0)
            return not self._ending

        if not wait_until(gone, GRACE_SECONDS + 60):
            names = ", ".join(map(key_of, self._ending))
            raise FleetError(f"These pods must leave lent machines, and a finalizer keeps them: {names}. Remove it.")

    def _delete(self, pod: Json, grace: int) -> None:
        options = {"gracePeriodSeconds": grace, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._api.delete(path_of(pod), options=options)


def in_force(api: KubeClient, listed: list[str]) -> bool:
    """Whether admission goes by this list yet. It is a dry run, which stores nothing."""
    labels = {"probe": "true"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "probe", "image": "probe"}]}}
    probe = {"metadata": {"name": pods.PROBE}, "spec": {"selector": {"matchLabels": labels}, "template": template}}
    admitted = api.request("POST", "/apis/apps/v1/namespaces/kube-system/daemonsets?dryRun=All", probe)
    return annotations_of(admitted).get(pods.LISTED, "").split() == sorted(listed)


def _is_tenants_work(pod: Json) -> bool:
    """Whether deleting it would lose something. A service without a card just starts on another node."""
    if lent_accounts.is_system(_namespace(pod)) or pod["status"].get("phase") in ("Succeeded", "Failed"):
        return False
    limits = (each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"])
    service = any(owner["kind"] in _RESTARTED_ELSEWHERE for owner in pod["metadata"].get("ownerReferences", []))
    return not service or any(is_gpu(name) for each in limits for name in each)


def _terms(spec: Json) -> list[Json]:
    return dig(spec, *pods.TERMS) or []


def _conditions(daemons: Json) -> list[Json]:
    terms = _terms(daemons["spec"]["template"]["spec"])
    return [each for term in terms for each in term.get("matchExpressions", []) if each["key"] == ADMITS_LABEL]


def _strip(spec: Json) -> None:
    """Take out what admission put in."""
    for term in _terms(spec):
        had = term.get("matchExpressions", [])
        term["matchExpressions"] = [each for each in had if each["key"] != ADMITS_LABEL]
        if had and not any(term.values()):
            del spec["affinity"]["nodeAffinity"][pods.TERMS[-2]]
            return


def _namespace(found: Json) -> str:
    return str(found["metadata"]["namespace"])
