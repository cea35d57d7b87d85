"""Which way a command reaches the cluster. It imports nothing heavy and opens no connection."""

import json
import os
import re
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.user_files import config_home

if TYPE_CHECKING:
    from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
    from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
    from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Session

LOGIN_FORMAT = 1

KubeconfigOption = Annotated[
    Path | None,
    typer.Option("--kubeconfig", metavar="FILE", parser=Path, help="Use this kubeconfig instead of your login."),
]


class NoAccess(FleetError):
    """This user has no credential of any kind here."""


class Way(StrEnum):
    KUBECONFIG = "kubeconfig"
    LOGIN = "login"
    SERVER = "server"
    NODE = "node"


class Access(NamedTuple):
    """KUBECONFIG and SERVER come with `kubeconfig`, LOGIN with `hub` and `user`, and NODE with the node's own `hub`
    client and the kubelet's `kubeconfig`, which a half-finished install lacks. With damaged files it has only that.
    """

    way: Way
    kubeconfig: Path | None = None
    hub: "HubClient | None" = None
    user: str = ""


class Login(NamedTuple):
    user: str
    addresses: list[str]
    pin: str
    key: str

    def client(self, timeout: float = 30) -> "HubClient":
        from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient

        return HubClient(self.addresses, self.pin, self.key, timeout)

    def remember(self, addresses: list[str]) -> None:
        """Keep up with the servers. It costs no command its result, and undoes no login or logout made meanwhile."""
        with suppress(FleetError, OSError):
            if addresses != self.addresses and read_login() == self:
                save_login(self._replace(addresses=addresses))

    def __repr__(self) -> str:
        return f"<login of {self.user}>"


def connect(kubeconfig: Path | None, timeout: float = 30, as_node: bool = False) -> "Session":
    """What a command calls use cases with. Only with `as_node` does root on a node act as that machine."""
    from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

    from gpufleet.client import Client

    found = resolve(kubeconfig, timeout=timeout)
    if found.way is Way.NODE and not as_node:
        raise FleetError("This needs your own login, and root has none. Run it without sudo.")
    direct = partial(Context.open, found.kubeconfig, timeout=timeout) if found.kubeconfig else None
    if found.hub:
        return Client(found.hub, direct)
    assert direct
    return direct()


def resolve(kubeconfig: Path | None = None, host: "Host | None" = None, timeout: float = 30) -> Access:
    """`--kubeconfig`, else the user's login, else for root this machine's own identity. Raises NoAccess."""
    if kubeconfig:
        return Access(Way.KUBECONFIG, kubeconfig.expanduser())
    if login := read_login():
        hub = login.client(timeout)
        hub.remember = login.remember
        return Access(Way.LOGIN, hub=hub, user=login.user)
    return _of_machine(host, timeout)


def checked_id(typed: str, metavar: str, listing: str) -> str:
    """A whole token or key, given by mistake, is neither repeated nor sent in a path."""
    found = typed.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{10}", found):
        raise typer.BadParameter(f"Give the 10 characters that `{listing}` shows.", param_hint=metavar)
    return found


def this_node(host: "Host | None" = None) -> str | None:
    """The name under which this machine is registered. It needs no root."""
    from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration.membership import (
        read_membership,
    )
    from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.names import joined_name
    from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.stored import Damaged
    from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

    host = host or Host()
    with suppress(Damaged):
        if membership := read_membership(host):
            return membership.name
    return joined_name(host) or None


def _of_machine(host: "Host | None", timeout: float) -> Access:
    from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration.membership import (
        hub_client,
    )
    from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import k3s_layout
    from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

    host = host or Host()
    root, registered = os.geteuid() == 0, this_node(host)
    if root and host.exists(k3s_layout.ADMIN_KUBECONFIG):
        return Access(Way.SERVER, host.path(k3s_layout.ADMIN_KUBECONFIG))
    if root and registered:
        kubelet = host.path(k3s_layout.KUBELET_KUBECONFIG) if host.exists(k3s_layout.KUBELET_KUBECONFIG) else None
        try:
            return Access(Way.NODE, kubelet, hub_client(host, timeout))
        except FleetError:
            if not kubelet:
                raise
        return Access(Way.NODE, kubelet)
    if root and "SUDO_USER" in os.environ:
        raise NoAccess("Root has no login, and this machine is not lent. Run this without sudo, to use your own login.")
    other = "use sudo to act as this machine" if registered else "pass --kubeconfig"
    raise NoAccess(f"You are not logged in. Run `gpufleet login HUB` as your invitation says, or {other}.")


def login_path() -> Path:
    return config_home() / "login.json"


def read_login() -> Login | None:
    """Another user's file does not count: sudo may have kept their HOME."""
    path = login_path()
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    if status.st_uid != os.geteuid():
        return None
    if status.st_mode & 0o077:
        raise FleetError(f"{path} holds your access key, and others may read it. Run `chmod 600 {path}`.")
    try:
        data = json.loads(path.read_bytes())
        if data["version"] != LOGIN_FORMAT:
            raise FleetError(f"{path} was written by another release of gpufleet. Run `gpufleet login HUB` again.")
        login = Login(data["user"], data["addresses"], data["pin"], data["key"])
        texts = [login.user, login.pin, login.key, *login.addresses]
        if isinstance(login.addresses, list) and login.addresses and all(isinstance(text, str) for text in texts):
            return login
    except (ValueError, KeyError, TypeError):
        pass
    raise FleetError(f"{path} is damaged. Run `gpufleet login HUB` again.")


def save_login(login: Login) -> Path:
    from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

    path = login_path()
    nearest = next(folder for folder in path.parents if folder.exists())
    if os.geteuid() == 0 and nearest.stat().st_uid != 0:
        raise FleetError(f"{nearest} is another user's, who could not read a login saved by root. Log in without sudo.")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    Host().write(str(path), (json.dumps({"version": LOGIN_FORMAT, **login._asdict()}, indent=1) + "\n").encode(), 0o600)
    return path
