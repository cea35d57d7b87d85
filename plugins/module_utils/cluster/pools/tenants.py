"""What a pool's tenants may do, and the kubeconfig that they may share."""

from __future__ import annotations

import base64
from contextlib import suppress

import yaml

from ...base.errors import Denied, FleetError
from ...base.values import BadSetting, as_url
from ...base.waiting import wait_until
from ...kube.client import KubeClient
from ...kube.kubeconfig import with_one_context
from ...kube.paths import collection, path_of
from ...nodes.names import GROUP, NAMESPACE
from ..policy import RBAC, Object, covers, role, role_binding, rule, service_account
from ..store import Store
from .pool import LABEL

# The role, and its binding to the shared kubeconfig's account. A pool has that binding only while there is such a file.
ROLE = "gpufleet-tenant"
# Its binding to the members' own accounts.
MEMBERS = "gpufleet-members"
SECRETS = collection("v1", "Secret", NAMESPACE)
_READ = ("get", "list", "watch")
_KEEP = (*_READ, "create", "update", "patch", "delete", "deletecollection")
_VM, _VMI = "virtualmachines", "virtualmachineinstances"
_VIRTCTL = "subresources.kubevirt.io"

# No DaemonSet and no disruption budget, which would outlast a pause.
_RULES = [
    rule("", ["pods", "configmaps", "secrets", "persistentvolumeclaims", "services"], _KEEP),
    rule("", ["pods/exec", "pods/attach", "pods/portforward"], ["get", "create"]),
    rule("", ["pods/log", "events", "resourcequotas", "limitranges"], _READ),
    rule("events.k8s.io", ["events"], _READ),
    rule(GROUP, ["gpujobs", "gpuvms"], _READ),
    rule("batch", ["jobs", "cronjobs"], _KEEP),
    rule("apps", ["deployments", "replicasets", "statefulsets"], _KEEP),
    rule("apps", ["deployments/scale", "replicasets/scale", "statefulsets/scale"], ["get", "update", "patch"]),
    rule("kubevirt.io", [_VM, _VMI], _KEEP),
    rule(_VIRTCTL, [f"{_VM}/{action}" for action in ("start", "stop", "restart")], ["update"]),
    rule(_VIRTCTL, [f"{_VMI}/{action}" for action in ("pause", "unpause", "softreboot", "reset")], ["update"]),
    rule(_VIRTCTL, [f"{_VMI}/console", f"{_VMI}/vnc", f"{_VMI}/portforward", f"{_VM}/portforward"], ["get"]),
    rule(_VIRTCTL, [f"{_VMI}/{fact}" for fact in ("guestosinfo", "userlist", "filesystemlist")], ["get"]),
]
CLUSTER_ROLE = role(ROLE, _RULES)


def account(pool: str) -> str:
    return f"pool-{pool}"


def members_binding(pool: str) -> Object:
    """It has no subjects, so applying it leaves those that the hub has written."""
    binding = role_binding(CLUSTER_ROLE, {}, pool)
    del binding["subjects"]
    return {**binding, "metadata": {"name": MEMBERS, "namespace": pool}}


def bindings(api: KubeClient, name: str) -> dict[str, Object]:
    """Those of this name, by pool."""
    found = api.list(_bindings(), fieldSelector=f"metadata.name={name}")
    return {each["metadata"]["namespace"]: each for each in found}


def _bindings(pool: str | None = None) -> str:
    return collection(f"{RBAC}/v1", "RoleBinding", pool)


def objects(namespace: Object) -> list[Object]:
    """The account is outside the pool, where no tenant can make a pod or a Secret that gets a token of its own."""
    pool = namespace["metadata"]["name"]
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": pool, "uid": namespace["metadata"].get("uid", "")}
    name = account(pool)
    return [
        *service_account(name, name, labels={LABEL: pool}, ownerReferences=[owner]),
        role_binding(CLUSTER_ROLE, {"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}, pool),
    ]


def grant(api: KubeClient, namespace: Object) -> None:
    wanted = objects(namespace)
    found = [api.get(path_of(each)) for each in wanted]
    if all(map(covers, found, wanted)):
        return
    # An account that an earlier pool of this name left must not let that pool's tenants in.
    owners = wanted[0]["metadata"]["ownerReferences"]
    if found[0] and not covers(found[0]["metadata"].get("ownerReferences"), owners):
        revoke(api, namespace["metadata"]["name"])
    for each in wanted:
        api.apply(each)


def revoke(api: KubeClient, pool: str) -> bool:
    """Whether there was anything. A token names its account's UID, so no later account of that name brings it back."""
    accounts = collection("v1", "ServiceAccount", NAMESPACE)
    places = ((SECRETS, account(pool)), (accounts, account(pool)), (_bindings(pool), ROLE))
    return sum(api.delete(*place) for place in places) > 0


def checked_server(store: Store, server: str) -> str:
    """By default the address at which nodes reach the cluster."""
    if server:
        with suppress(BadSetting):
            if (url := as_url(server, "The server")).startswith("https://"):
                return url
        raise BadSetting("The server", "is not an https:// address", "Give one such as https://hub.example:6443.")
    with suppress(Denied, KeyError):
        return store.settings().cluster["url"]
    return str(store.api.cluster["server"])


def kubeconfig(api: KubeClient, pool: str, server: str) -> str:
    data: dict[str, str] = {}

    def issued() -> bool:
        data.update((api.get(SECRETS, account(pool)) or {}).get("data", {}))
        return "token" in data and "ca.crt" in data

    if not wait_until(issued, 60, interval=0.1):
        raise FleetError(f"Kubernetes has issued no token for the pool {pool}. Set the pool again, or see k3s' log.")
    cluster = {"server": server, "certificate-authority-data": data["ca.crt"]}
    user = {"token": base64.b64decode(data["token"]).decode()}
    config = with_one_context(account(pool), cluster, user, namespace=pool)
    return yaml.safe_dump(config, sort_keys=False)
