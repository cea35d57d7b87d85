"""`gpufleet login` and `gpufleet logout`."""

import ipaddress
import os
import re
import sys
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import with_article
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users

from gpufleet.client import Client

from ..common import access, prompts
from ..common.output import say
from .open_pages import has_desktop

KEY_VARIABLE = "GPUFLEET_ACCESS_KEY"
USUAL_PORT = 8443


def login(
    hub: Annotated[
        str | None, typer.Argument(metavar="HUB", help="HOST or HOST:PORT. Default: the hub that the key names.")
    ] = None,
    key_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read the access key from FILE, or with - from stdin.")
    ] = None,
    sso: Annotated[
        bool, typer.Option("--sso", help="Get the key by single sign-on, in a browser on this or any other machine.")
    ] = False,
) -> None:
    """Log in to a hub with your access key.

    The key comes from --key-file, else from GPUFLEET_ACCESS_KEY, else from a hidden prompt. It is sent only to a
    server that has the fingerprint in the key, or a trusted certificate for a name in the key.
    """
    wanted = None if hub is None else _host_and_port(hub)
    if sso:
        wanted = _send_to_provider(wanted)
    key = prompts.secret("access key", credentials.parse_key, key_file, "--key-file", KEY_VARIABLE)
    addresses = [_address(*wanted, key.addresses)] if wanted else list(key.addresses)
    client = access.Login(key.user, addresses, key.pin, key.text).client()
    # A mistyped name may be a stranger's, with a certificate that the system trusts.
    client.pin_only = bool(wanted) and addresses[0].rpartition(":")[0] not in _ports(key.addresses)
    named: list[str] = []
    client.remember = named.extend
    me = users.whoami(Client(client))
    # The others are for the day on which this one does not answer.
    known = list(dict.fromkeys([*client.addresses, *named, *key.addresses]))
    path = access.save_login(access.Login(me["name"], known, key.pin, key.text))
    say(f"Logged in to {known[0]} as {me['name']}, {with_article(me['role'])}. The login is kept in {path}.")


def logout() -> None:
    """Forget your login on this machine.

    The access key itself stays valid until it ends or is revoked.
    """
    try:
        access.login_path().unlink()
    except FileNotFoundError:
        say("You were not logged in.")
    else:
        say("Logged out.")


def _send_to_provider(hub: tuple[str, int | None] | None) -> tuple[str, int]:
    """The key comes back by hand. Nobody else can then start a login, and have this person approve it."""
    if not hub:
        if not (known := access.read_login()):
            raise typer.BadParameter("The first login with --sso needs the hub's address.", param_hint="HUB")
        hub = _host_and_port(known.addresses[0])
    host, port = hub
    url = f"https://{host}:{port or USUAL_PORT}/sso/command"
    say(f"Open this page in a browser on any machine, and sign in. It then shows an access key.\n\n  {url}\n")
    if has_desktop() and sys.stdin.isatty() and os.geteuid() != 0:
        webbrowser.open(url)
    return host, port or USUAL_PORT


def _host_and_port(typed: str) -> tuple[str, int | None]:
    """Messages do not repeat what was typed, which may be the key."""
    text = typed.strip().lower()
    if re.search(r"gf[kt][0-9]_", text):
        message = "That is a key or a token, which other users can see on a command line. Give the hub's address."
        raise typer.BadParameter(message, param_hint="HUB")
    try:
        return f"[{ipaddress.IPv6Address(text)}]", None
    except ValueError:
        pass
    if text.startswith("http://"):
        raise typer.BadParameter("The hub speaks only HTTPS. Leave out http://.", param_hint="HUB")
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        bare = parts.scheme == "https" and parts.username is None and parts.path in ("", "/") and not parts.query
        if bare and port != 0 and re.fullmatch(r"[a-z0-9._:-]+", host):
            return f"[{host}]" if ":" in host else host, port
    except ValueError:
        pass
    raise typer.BadParameter("Give the hub's HOST or HOST:PORT, as in hub.example.org:8443.", param_hint="HUB")


def _address(host: str, port: int | None, in_key: Sequence[str]) -> str:
    ports = _ports(in_key)
    return f"{host}:{port or ports.get(host) or next(iter(ports.values()))}"


def _ports(addresses: Sequence[str]) -> dict[str, str]:
    return dict(address.rsplit(":", 1) for address in addresses)
