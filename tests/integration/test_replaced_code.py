"""An upgrade and an uninstall replace or delete the files that they run from, and the registry imports late."""

import subprocess
import sys

PROGRAM = """
import sys
from ansible_collections.gpufleet.core.plugins.module_utils.host.components import registry
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.upgrade.steps import Upgrade

upgrade = Upgrade(Host(sys.argv[1]), 1)
sys.meta_path.clear()
for component in registry.COMPONENTS:
    component.checks()
    component.spared(upgrade.host)
"""


def test_an_upgrade_has_every_component_at_hand_before_it_starts(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
