"""Tells the cluster of a pause that was made without it: `python -m gpufleet.pausing` tries until it can."""

import time
from contextlib import suppress

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import (
    ADMIN_KUBECONFIG,
    KUBELET_KUBECONFIG,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.layout import PYTHON
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.names import joined_name
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle import local_pause
from ansible_collections.gpufleet.core.plugins.module_utils.service import nodes
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

RETRY_SECONDS = 3


def start(host: Host) -> None:
    """In the background, unless it runs already. After a reboot gpufleet-servers.timer calls this."""
    if local_pause.stands(host):
        host.run("systemd-run", "--quiet", "--collect", "--unit=gpufleet-pause", PYTHON, "-I", "-m", __name__)


def deliver(host: Host) -> None:
    """Place the hold that root's `gpufleet node pause` would have placed. From then on that hold is the pause."""
    kubeconfig = ADMIN_KUBECONFIG if host.exists(ADMIN_KUBECONFIG) else KUBELET_KUBECONFIG
    ctx, name = Context.open(host.path(kubeconfig), timeout=10), joined_name(host)
    nodes.read(ctx, name)
    # The owner may have resumed while that waited for an answer.
    with local_pause.locked(host):
        if local_pause.stands(host):
            nodes.pause(ctx, name, local_pause.reason(host))
            local_pause.lift(host)


def main() -> None:
    host = Host()
    while local_pause.stands(host):
        with suppress(FleetError):
            deliver(host)
        time.sleep(RETRY_SECONDS)


if __name__ == "__main__":
    main()
