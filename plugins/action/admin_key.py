"""Makes an admin's key on the controller. The file comes first, so the hub never trusts a key that nobody has."""

import errno
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.base.errors import FleetError
from ..module_utils.kube.diffs import of_steps
from ..module_utils.nodes.access import credentials


class ActionModule(ActionBase):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(
            {
                "name": {"type": "str", "required": True},
                "dest": {"type": "path", "required": True},
                "hub": {"type": "dict", "required": True},
                "kubeconfig": {"type": "str"},
            }
        )
        dest = Path(options["dest"].strip()).absolute()
        try:
            name = credentials.user_name(options["name"])
            changes = [f"write an access key for {name} to {dest} on the controller"]
            planned = {"changed": True, "changes": changes, "diff": of_steps(changes)}
            if self._task.check_mode:
                check_writable(dest)
                if not options["hub"].get("pin"):  # The hub is yet to come.
                    return planned
            key = credentials.generate(credentials.KEY, options["hub"]["pin"], options["hub"]["addresses"], name)
            if not self._task.check_mode:
                save(dest, key.text)
        except FleetError as error:
            return {"failed": True, "msg": str(error)}
        except OSError as error:
            return {"failed": True, "msg": f"{dest} cannot be written: {error.strerror}. Set gpufleet_admin_key_dest."}
        stored = {"name": name, "id": key.id, "digest": credentials.digest(key.secret)}
        result: dict[str, Any] = self._execute_module(
            "gpufleet.core.admin_key", {**stored, "kubeconfig": options["kubeconfig"]}, task_vars=task_vars
        )
        if not result.get("failed"):
            note = f"The access key of {name} is in {dest}. Give it to `gpufleet login`, and keep it safe."
            result.update(planned, warnings=[] if self._task.check_mode else [note])
        return result


def check_writable(dest: Path) -> None:
    """Raises what `save` would, as far as that shows without writing."""
    folder = next(parent for parent in dest.parents if parent.exists())
    for code, fails in (
        (errno.ENOTDIR, not folder.is_dir()),
        (errno.EACCES, not os.access(folder, os.W_OK | os.X_OK)),
        (errno.EEXIST, dest.is_dir()),
    ):
        if fails:
            raise OSError(code, os.strerror(code))


def save(dest: Path, text: str) -> None:
    dest.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=dest.parent, prefix=f".{dest.name}.") as draft:
        draft.write(f"{text}\n")
        draft.flush()
        os.fsync(draft.fileno())
        if dest.is_file():
            dest.rename(f"{dest}.{time.time_ns()}~")
        os.link(draft.name, dest)
