"""The traces that a cluster leaves on the controller. They tell a re-imaged server from a new one."""

import glob
import os
import re
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

# The uninstall playbook adds this to the name of the admin's key file, once it has deleted the cluster.
_RETIRED = ".deleted-*~"


def traces(admin_key: str, kubeconfig: str, addresses: Collection[str]) -> list[str]:
    """Each is a clause. A kubeconfig counts only if it names this server, and is newer than its last uninstall."""
    key, config = (Path(os.path.expanduser(name.strip())).absolute() for name in (admin_key, kubeconfig))  # noqa: PTH111
    found = [f"the controller has its admin's key in {key}"] if os.access(key, os.F_OK) and key.is_file() else []
    try:
        servers = re.findall(r"""server: *["']?(https://[^\s"']+)""", config.read_text())
        hosts = {urlsplit(server).hostname for server in servers}
        retired = key.parent.glob(glob.escape(key.name) + _RETIRED)
        current = all(config.stat().st_mtime > each.stat().st_ctime for each in retired)
    except (OSError, ValueError):
        return found
    if current and hosts.intersection(addresses):
        found.append(f"the controller has its kubeconfig in {config}")
    return found
