"""The keeper's service. While the API server is away, the last grants stand, so that an admin can still get in."""

import logging
import pwd
import sys
import threading
import time
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import ssh_access
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.watch import Informer
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import ssh_keys, tunnel_layout, tunnels
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.status import REGISTRATIONS

from . import sessions
from .keeper import Keeper, log

SURVEY_SECONDS = 2


def serve(kubeconfig: Path, server: str, endpoint: tunnels.Endpoint, keeper: Keeper) -> NoReturn:
    api, changed = KubeClient(kubeconfig, lazy=True), threading.Event()
    # Only for promptness: the registrations are also read before each regular report.
    Informer(api, REGISTRATIONS, lambda _: changed.set(), lambda found: found["metadata"]["resourceVersion"]).start()
    reported: set[str] = set()
    due, complaint = 0.0, ""
    while True:
        up = keeper.survey()
        try:
            regular = time.monotonic() >= due
            if regular or changed.is_set():
                changed.clear()
                keeper.follow(api.list(REGISTRATIONS), _access(api))
            if regular or up != reported:
                tunnels.publish(api, server, endpoint, up)
                reported = up
            if regular:
                due, complaint = time.monotonic() + tunnels.REPORT_SECONDS, ""
            changed.wait(SURVEY_SECONDS)
        except FleetError as error:
            if str(error) != complaint:
                log.warning("%s", error)
            due, complaint = 0.0, str(error)
            time.sleep(SURVEY_SECONDS)


def _access(api: KubeClient) -> ssh_access.Access:
    """A list that cannot be read lets no admin in, and costs no node its tunnel."""
    try:
        return ssh_access.in_force(Store(api))
    except Denied as error:
        log.warning("%s", error)
        return ssh_access.Access(shared=False)


command = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@command.command()
def main(
    kubeconfig: Annotated[Path, typer.Option(parser=Path, metavar="FILE", help="Of a cluster admin.")],
    server: Annotated[str, typer.Option(help="This server's node name.")],
    port: Annotated[int, typer.Option(help="The endpoint's port.")],
) -> None:
    """Grant the nodes their tunnels, and report which are up."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    host, uid = Host(), pwd.getpwnam(tunnel_layout.SSHD_USER).pw_uid
    host_key, admin_key = (
        ssh_keys.public_of(host.read(path)) for path in (tunnel_layout.ENDPOINT_HOST_KEY, tunnel_layout.ADMIN_KEY)
    )
    if not host_key or not admin_key:
        sys.exit(f"A key in {tunnel_layout.ENDPOINT_DIR} is missing or damaged. Run the site playbook.")
    endpoint = tunnels.Endpoint(port=port, host_key=host_key, admin_key=admin_key)
    serve(kubeconfig, server, endpoint, Keeper(host, admin_key, lambda: sessions.scan(uid)))


if __name__ == "__main__":
    command()
