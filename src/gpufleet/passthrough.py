"""Run at each boot by gpufleet-passthrough.service, which tries again until the cluster has answered."""

import sys

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import node
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.layout import JOURNAL
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.switch import plan_report
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import locked_plan
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host


def main(host: Host) -> None:
    if settings := node.membership(host):
        found = node.connect(host, settings)
        with locked_plan(host) as plan:
            # The hold of an interrupted switch must stand until that is finished.
            if not host.exists(JOURNAL):
                plan_report(plan, found)
                plan.apply(lambda step: print(step.summary))


if __name__ == "__main__":
    try:
        main(Host())
    except FleetError as error:
        sys.exit(str(error))
