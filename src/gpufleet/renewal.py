"""Run daily by gpufleet-certificates.timer."""

import sys

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.certificates import renew
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

if __name__ == "__main__":
    try:
        print(renew(Host()))
    except FleetError as error:
        sys.exit(str(error))
