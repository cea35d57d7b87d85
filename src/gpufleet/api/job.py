"""One call of ansible-playbook, and how ansible-runner is set up to make it."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import processes
from .inputs import COLLECTION

CHILD = Path(__file__).with_name("child")

_SETTINGS = {
    # By default Ansible warns about each of these, runs on what is left and exits 0.
    "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true",
    "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
    "ANSIBLE_HOST_PATTERN_MISMATCH": "error",
    # Nobody is there to answer.
    "ANSIBLE_ASK_PASS": "false",
    "ANSIBLE_ASK_VAULT_PASS": "false",
    "ANSIBLE_BECOME_ASK_PASS": "false",
    "ANSIBLE_FORCE_COLOR": "false",
    "ANSIBLE_NOCOLOR": "true",
    "ANSIBLE_NOCOWS": "true",
    # Ansible refuses to start in a locale that is missing or not UTF-8, as SSH and sudo often hand it.
    "LC_ALL": "C.UTF-8",
}
# ansible-runner's callback takes these as its own, and breaks on the values that batch systems give them.
_RESERVED = ("AD_HOC_COMMAND_ID", "JOB_ID", "PROJECT_UPDATE_ID", "ORIGINAL_STDOUT_CALLBACK")


@dataclass(frozen=True)
class Exit:
    """`plays` is how many the playbook has. `fatal` says that a task failed whose failure stops every host."""

    code: int | None
    plays: int
    fatal: bool


@dataclass(frozen=True, kw_only=True)
class Job:
    playbook: str
    inventory: Mapping[str, object] | tuple[Path, ...] = field(repr=False)
    variables: Mapping[str, object] = field(repr=False)
    limit: str | None
    check: bool
    diff: bool
    verbosity: int
    environment: Mapping[str, str] = field(repr=False)
    isolated: bool
    directory: Path = field(default_factory=Path.cwd)

    def execute(self, private: Path, on_event: Callable[[dict[str, Any]], None], stop: Callable[[], bool]) -> Exit:
        """Run until Ansible ends or `stop` says so. Everything is written below `private`, which the caller removes."""
        from ansible_runner import Runner, RunnerConfig

        # The default fact cache would write what tasks learn, secrets included, among the artifacts.
        config = RunnerConfig(
            str(private), playbook=self.playbook, fact_cache_type="memory", quiet=True, envvars=self._own_settings()
        )
        config.prepare()
        config.command = self._command(private)
        config.env = self._environment(config.env, private)
        config.cwd = str(private if self.isolated else self.directory)
        config.suppress_output_file = True
        config.pexpect_timeout = 0.1

        def on_status(status: dict[str, Any], runner_config: object) -> None:
            if status["status"] == "running":
                Path(config.artifact_dir, "command").unlink()  # It holds the whole environment.

        def on_runner_event(event: dict[str, Any]) -> bool:
            on_event(event)
            return False  # Do not store it: it holds the module's arguments.

        def cancelled() -> bool:
            if not stop():
                return False
            # The runner kills one process group, but each of Ansible's workers leads a session of its own.
            if pid := _number(private / "pid"):
                processes.end_tree(pid)
            return True

        runner = Runner(config, cancel_callback=cancelled, event_handler=on_runner_event, status_handler=on_status)
        runner.run()
        return Exit(runner.rc, _number(private / "plays"), bool(_number(private / "fatal")))

    def _command(self, private: Path) -> list[str]:
        inventory = self.inventory
        sources = inventory if isinstance(inventory, tuple) else (_write(private / "inventory.json", inventory),)
        command = [sys.executable, "-P", str(CHILD / "launch.py"), str(COLLECTION.parents[2]), self.playbook]
        command += [f"--inventory={source}" for source in sources]
        command.append(f"--extra-vars=@{_write(private / 'variables.json', self.variables)}")
        if self.limit is not None:
            command.append(f"--limit={self.limit}")
        return command + ["--check"] * self.check + ["--diff"] * self.diff + ["-v"] * self.verbosity

    def _inherited(self) -> dict[str, str]:
        found = {key: value for key, value in os.environ.items() if not (self.isolated and key.startswith("ANSIBLE_"))}
        return {**found, **self.environment}

    def _own_settings(self) -> dict[str, str]:
        callbacks = [str(CHILD / "callback"), self._inherited().get("ANSIBLE_CALLBACK_PLUGINS")]
        return {"ANSIBLE_CALLBACK_PLUGINS": os.pathsep.join(filter(None, callbacks))}

    def _environment(self, from_runner: Mapping[str, str], private: Path) -> dict[str, str]:
        """Only what its callback needs is taken from the runner, which would also turn off host key checking."""
        needed = ("ANSIBLE_CALLBACK_PLUGINS", "ANSIBLE_STDOUT_CALLBACK", "AWX_ISOLATED_DATA_DIR")
        environment = {
            **(_isolation(private) if self.isolated else {}),
            **self._inherited(),
            **_SETTINGS,
            **{name: from_runner[name] for name in needed},
            "ANSIBLE_LOCAL_TEMP": str(private / "tmp"),
            "GPUFLEET_RUN_DIR": str(private),
        }
        return {name: value for name, value in environment.items() if name not in _RESERVED}


def _isolation(private: Path) -> dict[str, str]:
    (private / "ansible.cfg").touch()
    return {
        "ANSIBLE_CONFIG": str(private / "ansible.cfg"),
        "ANSIBLE_HOME": str(private / "home"),
        "ANSIBLE_REMOTE_TMP": str(private / "remote"),
        "ANSIBLE_PIPELINING": "true",
    }


def _write(path: Path, data: Mapping[str, object]) -> Path:
    path.touch(0o600, exist_ok=False)
    path.write_text(json.dumps(data))
    return path


def _number(path: Path) -> int:
    try:
        return int(path.read_text())
    except (FileNotFoundError, ValueError):
        return 0
