"""`gpufleet open`."""

import os
import sys
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from ..common import access
from ..common.output import Format, FormatOption, emit, say, show

# A link on a browser's command line would be there for every user of this machine to take.
FORWARDER = '<!doctype html><title>gpufleet</title><meta http-equiv="refresh" content="0; url={}">\n'


def open_pages(
    browser: Annotated[bool, typer.Option("--browser/--no-browser", help="Start a browser on the link.")] = True,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="With a kubeconfig: who signs in. Default: the first admin.")
    ] = None,
    kubeconfig: access.KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Open the hub's web pages, signed in.

    Prints a link that works once, within five minutes, on any device.
    """
    address, link = _make_link(access.resolve(kubeconfig), user)
    url = f"https://{address}{link['path']}"
    say(f"This link signs in as {link['user']}. It works once, within {link['seconds'] // 60} minutes.")
    emit({"url": url, "user": link["user"], "seconds": link["seconds"]}, output, lambda: show(url))
    if browser and output is Format.TABLE and _has_desktop():
        _start_browser(url)


def _make_link(found: access.Access, user: str | None) -> tuple[str, Any]:
    if found.way is access.Way.NODE:
        raise FleetError("This needs your own login, and root has none. Run it without sudo.")
    if found.hub:
        if user is not None and user.strip().lower() != found.user:
            raise FleetError(f"Your login can sign in only as {found.user}. For another user, pass --kubeconfig.")
        link = found.hub.request("POST", "/sign-in-links")
        return found.hub.addresses[0], link
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import sessions, users
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import tokens

    store, caller = found.store()
    address = store.settings().addresses[0]
    chosen = users.find(store, caller, tokens.first_admin(store) if user is None else user)
    return address, sessions.describe_link(sessions.link_for(store, caller, chosen))


def _has_desktop() -> bool:
    """Without one, Python would start a text browser in this terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _start_browser(url: str) -> None:
    import html
    import webbrowser

    from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

    page = access.login_path().with_name("sign-in.html")
    if os.environ.get("SUDO_USER") and os.geteuid() == 0:
        say("No browser is started under sudo. Open the link yourself.")
        return
    page.parent.mkdir(0o700, parents=True, exist_ok=True)
    Host().write(str(page), FORWARDER.format(html.escape(url)).encode(), 0o600)
    webbrowser.open(page.as_uri())
    say("If no browser shows the page, open the link yourself.")
