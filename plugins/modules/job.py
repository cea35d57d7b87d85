DOCUMENTATION = r"""
module: job
short_description: Run a folder on a GPU
description:
  - Queues a job in a pool, as C(gpufleet job run) does. A job of that name with the same options and the same folder
    is left as it is, so a second run starts nothing.
  - The folders are those of the host that the task runs on.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
options:
  name:
    description: The job's name.
    type: str
    required: true
  pool:
    description: The pool that it runs in.
    type: str
    required: true
  options:
    description: The options of a job's file, such as C(image), C(command) and C(gpu).
    type: dict
  folder:
    description: The folder to upload. Left out, the job starts in an empty one.
    type: path
  secret_env:
    description: Variables that are passed as secrets, by name.
    type: dict
  wait:
    description: Whether to wait for the job's end, and to fail unless it has succeeded.
    type: bool
    default: true
  dest:
    description: The folder that gets the results of a finished job.
    type: path
  overwrite:
    description: Consent to replace files in O(dest) that are newer than the results, or were edited.
    type: bool
    default: false
  state:
    description: V(present) needs O(options). V(absent) deletes a finished job with its log and results.
    type: str
    choices: [present, cancelled, absent]
    default: present
"""

EXAMPLES = r"""
- name: Train the model, and fetch it
  gpufleet.core.job:
    name: nightly
    pool: team-a
    folder: /srv/model
    dest: /srv/model
    options:
      image: pytorch/pytorch:latest
      command: [python, train.py]
      time_limit: 8h
"""

RETURN = r"""
job:
  description: As C(gpufleet job status -o json) prints it.
  type: dict
  returned: unless it is absent
fetched:
  description: The paths in O(dest) that were C(written), were the C(same), were C(kept), or were C(skipped).
  type: dict
  returned: with O(dest), once it has finished, except in check mode
"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..module_utils.base.errors import Denied
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def run(module: Module, ctx: "Context") -> dict[str, Any]:
    return (_present if module.params["state"] == "present" else _ended)(module, ctx)


def _present(module: Module, ctx: "Context") -> dict[str, Any]:
    from ..module_utils.cluster.workloads import record
    from ..module_utils.service.work import finding, job_runs

    given = module.params
    values = {name: str(value) for name, value in (given["secret_env"] or {}).items()}
    options, folder = {**given["options"], "secrets": sorted(values)}, given["folder"] and Path(given["folder"])
    pool = finding.own_pool(ctx, given["pool"])
    done = job_runs.run(ctx, pool, given["name"], options, folder, values, dry_run=module.check_mode)
    job, found = done["job"], dict[str, Any](done)
    if done["changed"]:
        found["diff"] = {"before": {}, "after": {"job": job["name"], "pool": pool, **job["options"]}}
    if module.check_mode:
        return found
    if given["wait"]:
        found["job"] = job = job_runs.await_end(ctx, job)
    if given["dest"] and job["state"] in record.FINISHED:
        fetched = job_runs.fetch(ctx, job, Path(given["dest"]), given["overwrite"])
        found |= {"fetched": fetched._asdict(), "changed": done["changed"] or bool(fetched.written)}
    if given["wait"] and job["state"] != record.SUCCEEDED:
        module.fail_json(msg=f"The job {job['name']} has not succeeded. {job['message']}", **found)
    return found


def _ended(module: Module, ctx: "Context") -> dict[str, Any]:
    from ..module_utils.cluster.workloads import record
    from ..module_utils.service.work import job_runs, jobs

    try:
        job = job_runs.find(ctx, module.params["name"], module.params["pool"])
    except Denied as refusal:
        if refusal.code != "not_found":
            raise
        return {"changed": False}
    if module.params["state"] == "absent":
        jobs.delete(ctx.rehearsing(module.check_mode), job["pool"], job["name"])
        return {"changed": True, "diff": {"before": {"job": job["name"]}, "after": {}}}
    if module.check_mode:
        return {"changed": job["state"] not in record.FINISHED, "job": job}
    done = jobs.cancel(ctx, job["pool"], job["name"])
    return {**done, "job": job_runs.await_end(ctx, done["job"])} if module.params["wait"] else dict(done)


def main() -> None:
    module = Module(
        {
            "name": {"type": "str", "required": True},
            "pool": {"type": "str", "required": True},
            "options": {"type": "dict"},
            "folder": {"type": "path"},
            "secret_env": {"type": "dict", "no_log": True},
            "wait": {"type": "bool", "default": True},
            "dest": {"type": "path"},
            "overwrite": {"type": "bool", "default": False},
            "state": {"choices": ["present", "cancelled", "absent"], "default": "present"},
            **KUBECONFIG_OPTION,
        },
        required_if=[("state", "present", ("options",))],
    )
    with_context(module, partial(run, module), timeout=120)


if __name__ == "__main__":
    main()
