"""How a run ended, as a whole and for each host."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from textwrap import indent
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Problem

FORMAT_VERSION = 1


class RunStatus(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"


class HostStatus(StrEnum):
    OK = "ok"
    CHANGED = "changed"
    FAILED = "failed"
    UNREACHABLE = "unreachable"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True, kw_only=True)
class HostResult:
    """`task`, `message` and `problems` say where and why the host stopped, and are empty if it did not.

    `node` is what `gpufleet node status -o json` prints. The playbooks `pause`, `resume` and `status` set it.
    """

    name: str
    status: HostStatus
    changes: tuple[str, ...] = ()
    diff: str = ""
    warnings: tuple[str, ...] = ()
    reboot_required: bool = False
    task: str = ""
    message: str = ""
    problems: tuple[Problem, ...] = ()
    node: Mapping[str, Any] | None = None

    @property
    def ok(self) -> bool:
        return self.status in (HostStatus.OK, HostStatus.CHANGED)


@dataclass(frozen=True, kw_only=True)
class Result:
    """True only if the run succeeded. `error` holds a failure of Ansible itself, which belongs to no host.

    `rollout` is the plan of the playbook `upgrade`, with what became of each node.
    """

    playbook: str
    status: RunStatus
    check: bool
    hosts: Mapping[str, HostResult]
    error: str = ""
    artifacts: Path | None = None
    rollout: Mapping[str, Any] | None = None

    @property
    def ok(self) -> bool:
        return self.status is RunStatus.SUCCEEDED

    def __bool__(self) -> bool:
        return self.ok

    @property
    def summary(self) -> str:
        """For people: a line for the run, then one for each host that did not finish, with the reason."""
        verdict = _VERDICTS[self.status]
        counts = [
            f"{count} {'would change' if self.check and status is HostStatus.CHANGED else status}"
            for status in HostStatus
            if (count := sum(host.status is status for host in self.hosts.values()))
        ]
        lines = [f"{self.playbook} {verdict}: {', '.join(counts) or 'no host had started'}."]
        for host in self.hosts.values():
            if not host.ok:
                place = f' at "{host.task}"' if host.task else ""
                lines.append(f"{host.name}: {host.status}{place}: {indent(host.message, '  ').strip()}")
        return "\n".join(filter(None, [*lines, self.error]))

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON or YAML."""
        return {
            "version": FORMAT_VERSION,
            "playbook": self.playbook,
            "status": self.status.value,
            "check": self.check,
            "error": self.error,
            "hosts": {name: _plain(host) for name, host in self.hosts.items()},
            **({"rollout": dict(self.rollout)} if self.rollout else {}),
        }


_VERDICTS = {
    RunStatus.SUCCEEDED: "succeeded",
    RunStatus.FAILED: "failed",
    RunStatus.CANCELLED: "was cancelled",
    RunStatus.TIMED_OUT: "timed out",
}


def _plain(host: HostResult) -> dict[str, Any]:
    fields = {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(host).items()}
    return {**fields, "status": host.status.value}
