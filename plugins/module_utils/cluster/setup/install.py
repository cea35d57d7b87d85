"""Bringing the hub's objects in the cluster to where they should be, with a server's admin credential."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ...base.errors import Denied, FleetError
from ...base.waiting import wait_until
from ...kube.client import KubeClient
from ...kube.errors import ApiError, NotFound
from ...kube.kubeconfig import with_one_context
from ...kube.objects import annotations_of
from ...kube.paths import NODES, path_of
from ...kube.rehearsal import Rehearsal
from ...nodes import lent_accounts, notices
from ...nodes.access.hub_settings import Settings
from ...nodes.names import ACCOUNT_SECRET, GROUP, HUB, LENT_KEY, ROSTER
from ..data import provision
from ..identity import tls
from ..lending import lent_policy, pods
from ..lending.sweep import Sweep, in_force
from ..policy import Object, covers, served_version
from ..pools import objects as tenancy
from ..pools import reconcile
from ..principal import ADMIN, Principal
from ..records import RECORDS, User
from ..registration import roster
from ..store import CONFIG_MAPS, HubSettings, Store
from ..usage import attribution
from . import admission
from .objects import objects

# An object that has lost a field since is otherwise as wanted.
_DIGEST = f"{GROUP}/digest"
_WARNING_TIME = timedelta(days=14)


class Setup:
    """Starts as what the cluster holds. After `want`, it is what the cluster should hold."""

    def __init__(self, store: Store, caller: Principal, shared: dict[str, str] | None = None) -> None:
        """`shared` adds to the variables that the hub passes on."""
        self._store, self._caller, self._shared = store, caller, shared or {}
        self.identity = tls.read(store)
        self.account_token = self._read_account_token()
        self.addresses: list[str] = []
        self.outdated: list[Object] = []
        self.strays: list[str] = []
        self.warnings: list[str] = []
        self._listed: list[str] = []
        self._data = provision.Provision(store.api)
        with suppress(Denied):
            self.addresses = store.settings().addresses

    @property
    def pin(self) -> str:
        return self.identity.pin if self.identity else ""

    @property
    def fingerprint(self) -> str:
        """What the service reads only as it starts."""
        shown = self.identity.certificate + self.identity.ca_certificate if self.identity else ""
        return json.dumps([self.pin, shown, self.addresses])

    @property
    def lacks_admin_key(self) -> bool:
        with suppress(NotFound):
            return not any(user.role == ADMIN and user.can_sign_in for user in self._store.list(User))
        return True

    def want(self, settings: Settings, cluster: dict[str, str], variables: dict[str, str]) -> None:
        self.identity, self.addresses = self._choose_identity(settings), settings.addresses
        described = HubSettings(self.addresses, self.pin, cluster, self._shared | variables, settings.join_minutes)
        version = served_version(self._store.api)
        self.warnings += [] if version else [lent_policy.NOT_SERVED]
        listed = sorted({*lent_accounts.BUILT_IN, *settings.lent_accounts})
        policies = [*lent_policy.objects(version, listed), *(tenancy.mutations(version) if version else [])]
        if version:
            policies += attribution.policy(version)
            self._listed = listed
            found = Sweep(self._store.api, listed)
            self.strays = [change.text for change in found.changes]
            self.warnings += found.left
        wanted = [*map(_stamped, [*objects(), *policies]), self.identity.to_object(), described.to_object()]
        wanted.append(self._data.want(settings))
        self.outdated = [each for each in wanted if not covers(self._store.api.get(path_of(each)), each)]
        pools = reconcile.Reconciler(self._store, variables=described.variables)
        self.outdated += pools.outdated()
        behind = [node["metadata"]["name"] for node in self._store.api.list(NODES) if notices.waiting(node)]
        self.warnings += [*pools.warnings, *notices.reminders(behind)]

    def diffs(self) -> list[dict[str, str]]:
        """What `apply` will change."""
        trial = Rehearsal(self._store.api)
        for wanted in self.outdated:
            trial.apply(wanted)
        with suppress(NotFound):  # A new cluster does not know registrations yet.
            roster.synchronise(Store(trial))
        return trial.take_diffs()

    def apply(self, seconds: float) -> None:
        self._data.try_bucket()
        for wanted in self.outdated:
            self._store.api.apply(wanted)
        changed = [f"{each['kind']}/{each['metadata']['name']}" for each in self.outdated]
        self._caller.audit("hub.setup", HUB, objects=changed)

        def served() -> bool:
            try:
                for kind in RECORDS:
                    self._store.list(kind)
            except ApiError:
                return False
            return bool(self._read_account_token())

        if not wait_until(served, seconds):
            raise FleetError("Kubernetes does not serve the hub's resources or its token. See journalctl -u k3s.")
        self.account_token = self._read_account_token()
        roster.synchronise(self._store)
        if self._listed:
            reconcile.await_nodes(self._store, seconds)
        self.sweep(seconds)

    def sweep(self, seconds: float) -> None:
        """Clear the lent machines. Before the policies are in force, what is deleted could come back."""
        if not self._listed or LENT_KEY not in (self._store.api.get(CONFIG_MAPS, ROSTER) or {}).get("data", {}):
            return
        _await(pods.NAME, lambda: in_force(self._store.api, self._listed), seconds)
        if changes := Sweep(self._store.api, self._listed).run():
            self._caller.audit("lent.sweep", HUB, changes=changes)

    def kubeconfig(self) -> str:
        """For the hub's ServiceAccount, at this server's own API."""
        cluster = {key: self._store.api.cluster.get(key) for key in ("server", "certificate-authority-data")}
        return json.dumps(with_one_context(HUB, cluster, {"token": self.account_token}), indent=1) + "\n"

    def await_admission(self, hub_kubeconfig: Path, seconds: float) -> None:
        """A stored policy takes effect a little later. These requests are dry runs, which store nothing."""
        hub = KubeClient(hub_kubeconfig)

        def refuses_nodes() -> bool:
            revision = (self._store.api.get(CONFIG_MAPS, ROSTER) or {}).get("metadata", {}).get("resourceVersion")
            return f"revision {revision})" in _refusal(self._store.api, "Node", {})

        checks: dict[str, Callable[[], bool]] = {
            admission.REGISTERED: refuses_nodes,
            admission.HUB_SECRETS: lambda: (
                admission.HUB_SECRETS in _refusal(hub, "Secret", {"namespace": "kube-system"})
            ),
        }
        for policy, holds in checks.items():
            _await(policy, holds, seconds)

    def check_bucket(self, port: int) -> None:
        self._data.ask_hub(port, self.pin)

    def _read_account_token(self) -> str:
        data = (self._store.api.get(tls.SECRETS, ACCOUNT_SECRET) or {}).get("data", {})
        return base64.b64decode(data.get("token", "")).decode()

    def _choose_identity(self, settings: Settings) -> tls.Identity:
        found = self.identity
        if not settings.certificate and not settings.key:
            return found if found and found.ca_key and not found.certificate else tls.own(found.key if found else "")
        given = tls.given(settings.certificate, settings.key)
        if found and found.pin != given.pin and not settings.allow_new_key:
            raise FleetError(
                "hub_tls_key is not the key that tokens, logins and lent machines have pinned. They would accept the "
                "hub only where their system trusts the new certificate. Nothing was changed. Get a certificate for "
                "the same key, or set hub_allow_new_key: true."
            )
        if given.ends - datetime.now(UTC) < _WARNING_TIME:
            self.warnings.append(f"hub_tls_certificate ends on {given.ends:%Y-%m-%d}. Renew it, and run again.")
        return given


def _await(policy: str, holds: Callable[[], bool], seconds: float) -> None:
    if not wait_until(holds, seconds):
        fix = "Restart k3s on this server, and run again."
        raise FleetError(f"The API server does not enforce the admission policy {policy} as stored. {fix}")


def _stamped(wanted: Object) -> Object:
    digest = hashlib.sha256(json.dumps(wanted, sort_keys=True).encode()).hexdigest()
    annotations = {**annotations_of(wanted), _DIGEST: digest}
    return {**wanted, "metadata": {**wanted["metadata"], "annotations": annotations}}


def _refusal(api: KubeClient, kind: str, metadata: Object) -> str:
    try:
        api.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": pods.PROBE, **metadata}}, dry_run=True)
    except ApiError as error:
        return str(error)
    return ""
