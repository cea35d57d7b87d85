DOCUMENTATION = r"""
module: rollout_wait
short_description: Let the jobs on held nodes end
description:
  - A job is a pod whose C(restartPolicy) is C(Never) or C(OnFailure), and that runs no VM. Only nodes that are Ready
    and have the C(upgrade) hold count.
  - It prints what it waits for whenever that changes, and every minute. It evicts nothing, and running out of time is
    no failure.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
attributes:
  check_mode:
    description: It lists the jobs, and does not wait.
    support: full
  diff_mode:
    description: There is no diff.
    support: none
options:
  names:
    description: The nodes.
    type: list
    elements: str
    required: true
  timeout:
    description: How many seconds to wait at most.
    type: int
    default: 1800
  known:
    description: The jobs that have been printed already. The task sets it for each of its calls.
    type: list
    elements: str
    default: []
  holder:
    description: From M(gpufleet.core.rollout_lock). If it is given, the wait fails once that has lost the lock.
    type: str
    default: ""
"""

EXAMPLES = r"""
- name: Give a held node's jobs an hour
  gpufleet.core.rollout_wait:
    names: [gpu-1]
    timeout: 3600
"""

RETURN = r"""
jobs:
  description: Those that still run.
  type: list
  elements: str
  returned: success
"""

from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def main() -> None:
    module = Module(
        {
            "names": {"type": "list", "elements": "str", "required": True},
            "timeout": {"type": "int", "default": 1800},
            "known": {"type": "list", "elements": "str", "default": []},
            "holder": {"type": "str", "default": ""},
            **KUBECONFIG_OPTION,
        }
    )
    given = module.params

    def act(ctx: "Context") -> dict[str, Any]:
        from ..module_utils.cluster.rollout import jobs, lock
        from ..module_utils.kube.errors import ApiUnreachable

        try:
            if given["holder"]:
                lock.confirm(ctx.api, given["holder"])
            return {"jobs": jobs.await_change(ctx.api, given["names"], given["known"], given["timeout"])}
        except ApiUnreachable as error:
            return {"failed": True, "msg": str(error), "outage": True}

    with_context(module, act)


if __name__ == "__main__":
    main()
