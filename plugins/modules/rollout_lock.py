DOCUMENTATION = r"""
module: rollout_lock
short_description: Take or give back the cluster's lock on rollouts
description:
  - The lock is a Lease. A process on the controller renews it through this task's connection, and gives it back when
    the run ends, however it ends.
  - It fails while another run renews the Lease. It takes one over that has stood still for its O(seconds).
  - Away from a server, the host needs C(kubectl) on its path.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
attributes:
  check_mode:
    description: It does nothing.
    support: full
  diff_mode:
    description: There is no diff.
    support: none
options:
  state:
    description: Whether to take the lock or to give it back.
    type: str
    choices: [held, released]
    default: held
  holder:
    description: For V(released), the RV(holder) that V(held) returned.
    type: str
  seconds:
    description: How long a silent holder keeps the lock.
    type: int
    default: 45
"""

EXAMPLES = r"""
- name: Keep rollouts away until this run ends
  gpufleet.core.rollout_lock:
  delegate_to: "{{ groups['gpufleet_servers'] | first }}"
  run_once: true
"""

RETURN = r"""
holder:
  description: The name under which this run has the lock. Empty in check mode.
  type: str
  returned: for V(held)
"""

import os
import shutil
from typing import TYPE_CHECKING, Any

from ..module_utils.base.errors import FleetError
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context
from ..module_utils.host.engine.k3s_layout import ADMIN_KUBECONFIG, BINARY

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def kubectl(kubeconfig: "str | None") -> "list[str]":
    """The command through which the controller renews the lock."""
    if not kubeconfig or os.access(BINARY, os.X_OK):
        return [
            BINARY,
            "kubectl",
            f"--kubeconfig={kubeconfig or ADMIN_KUBECONFIG}",
            "--cache-dir=/run/gpufleet-kubectl",
        ]
    if not (program := shutil.which("kubectl")):
        raise FleetError("The lock is renewed with kubectl, which this host lacks. Run this on a server.")
    return [program, f"--kubeconfig={kubeconfig}", "--cache-dir="]


def main() -> None:
    module = Module(
        {
            "state": {"choices": ["held", "released"], "default": "held"},
            "holder": {"type": "str"},
            "seconds": {"type": "int", "default": 45},
            **KUBECONFIG_OPTION,
        },
        required_if=[("state", "released", ["holder"])],
    )
    given = module.params

    def act(ctx: "Context") -> dict[str, Any]:
        from ..module_utils.cluster.rollout import lock

        if given["state"] == "released":
            lock.give_back(ctx.api, given["holder"])
            return {}
        command = kubectl(given["kubeconfig"])
        lock.take(ctx.api, given["holder"], given["seconds"])
        return {"kubectl": command}

    with_context(module, act)


if __name__ == "__main__":
    main()
