"""Reads ansible-runner's events into ours, and into a result."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Problem

from .events import Event, Output, PlayStarted, TaskFinished, TaskStarted, TaskStatus
from .job import Exit
from .results import HostResult, HostStatus, Result, RunStatus

Data = Mapping[str, Any]

_TASK_ENDS = {
    "runner_on_ok": TaskStatus.OK,
    "runner_on_skipped": TaskStatus.SKIPPED,
    "runner_on_failed": TaskStatus.FAILED,
    "runner_on_unreachable": TaskStatus.UNREACHABLE,
}
_CUT_OFF = {
    RunStatus.CANCELLED: "The run was cancelled.",
    RunStatus.TIMED_OUT: "The run timed out.",
    RunStatus.FAILED: "The playbook stopped early, after a failure elsewhere.",
}
_NO_HOST = (
    "The inventory, or the part of it that the limit leaves, has no host in the groups that the playbook uses. "
    "Those of gpufleet's playbooks are gpufleet_servers and gpufleet_nodes."
)


@dataclass(frozen=True)
class _End:
    status: HostStatus
    task: str
    message: str
    problems: tuple[Problem, ...]


@dataclass
class _Host:
    changes: list[str] = field(default_factory=list)
    diffs: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reboot_required: bool = False
    node: Data | None = None
    running: str = ""
    failed_items: list[Data] = field(default_factory=list)
    failure: _End | None = None
    went_on: bool = False


class Collector:
    def __init__(self, playbook: str, check: bool) -> None:
        self._playbook = playbook
        self._check = check
        self._hosts: dict[str, _Host] = {}
        self._plays: set[str] = set()
        self._aborted = False
        self._recap: Data | None = None
        self._rollout: Data | None = None
        self._remarks: deque[str] = deque(maxlen=200)

    def add(self, raw: Data) -> list[Event]:
        kind, data = raw.get("event", ""), raw.get("event_data") or {}
        text = raw.get("stdout", "").replace("\r\n", "\n")
        events: list[Event] = [Output(text=text)] if text else []
        if kind == "playbook_on_play_start":
            # The runner adds a suffix for each further batch of a play that has `serial`.
            self._plays.add(data["play_uuid"].partition("_")[0])
            events.append(PlayStarted(play=data["play"]))
        elif kind == "runner_on_start":
            host = self._host(data)
            host.running, host.went_on = data["task"], True
            events.append(TaskStarted(host=data["host"], task=data["task"], action=_action(data)))
        elif kind == "runner_item_on_failed":
            self._host(data).failed_items.append(data.get("res") or {})
        elif kind in _TASK_ENDS:
            events.append(self._finish_task(_TASK_ENDS[kind], data))
        elif kind == "runner_on_file_diff" and text.strip():
            self._host(data).diffs.append(text.strip("\n") + "\n")
        elif kind == "playbook_on_no_hosts_remaining":
            self._aborted = True
        elif kind == "playbook_on_stats":
            self._recap = data
        elif not kind.startswith(("playbook_on_", "runner_")):
            self._remarks.extend(line for line in text.splitlines() if line.strip())
        return events

    def result(self, ended: Exit, stopped_as: RunStatus | None) -> Result:
        recap = self._recap
        failed = any(self._counted(column, name) for column in ("failures", "dark") for name in self._hosts)
        # Ansible drops the remaining plays once every host of one play has failed.
        cut_short = self._aborted or len(self._plays) < ended.plays or (ended.fatal and failed)
        complete = recap is not None and not cut_short
        broke = not stopped_as and (recap is None or (ended.code != 0 and not failed))
        error = self._complaint(ended.code) if broke else ""
        if not self._hosts and not stopped_as:
            raise FleetError(f"{self._playbook} ran on no host. {error or _NO_HOST}")
        if complete:  # Even if it was asked to stop, since that came too late to cut anything off.
            status = RunStatus.FAILED if failed or broke else RunStatus.SUCCEEDED
        else:
            status = stopped_as or RunStatus.FAILED
        hosts = {name: self._host_result(name, None if complete else _CUT_OFF[status]) for name in sorted(self._hosts)}
        return Result(
            playbook=self._playbook, status=status, check=self._check, hosts=hosts, error=error, rollout=self._rollout
        )

    def _host(self, data: Data) -> _Host:
        return self._hosts.setdefault(data["host"], _Host())

    def _finish_task(self, status: TaskStatus, data: Data) -> TaskFinished:
        host, task, result = self._host(data), data["task"], data.get("res") or {}
        parts = [result, *(item for item in _list(result, "results") if isinstance(item, Mapping))]
        # A call for many hosts sets `changed_when: false`, and a later task tells each host its own changes.
        changes = () if result.get("changed") is False else tuple(_texts(parts, "changes"))
        if not changes and result.get("changed") and status is TaskStatus.OK:
            changes = (task,)  # Only gpufleet's modules list their changes.
        warnings = tuple(dict.fromkeys(_texts(parts, "warnings")))
        # A loop's own message says only that some item failed.
        failed, host.failed_items = host.failed_items or [result], []
        message = _message(failed) if status in (TaskStatus.FAILED, TaskStatus.UNREACHABLE) else ""
        if status is TaskStatus.OK and result.get("changed"):
            status = TaskStatus.CHANGED
        elif status is TaskStatus.FAILED and data.get("ignore_errors"):
            status = TaskStatus.IGNORED
        elif message:
            host.failure = _End(HostStatus(status.value), task, message, tuple(_problems(parts)))
            host.went_on = False
        if _action(data) == "gpufleet.core.node_outcome":
            host.node = result.get("node")
        if _action(data) == "ansible.builtin.set_fact":
            self._rollout = (result.get("ansible_facts") or {}).get("upgrade_rollout", self._rollout)
        host.running = ""
        host.changes += changes
        host.warnings += [warning for warning in warnings if warning not in host.warnings]
        for part in parts:
            # The newest word counts: a role that has rebooted the host looks again.
            if isinstance(part.get("reboot_required"), bool):
                host.reboot_required = part["reboot_required"]
        return TaskFinished(
            host=data["host"],
            task=task,
            action=_action(data),
            status=status,
            changes=changes,
            warnings=warnings,
            message=message,
        )

    def _host_result(self, name: str, cut_off: str | None) -> HostResult:
        host = self._hosts[name]
        failure = host.failure
        if self._recap is None:
            failure = None if host.went_on else failure
        elif not (self._counted("failures", name) or self._counted("dark", name)):
            failure = None  # The playbook rescued or ignored it.
        elif failure is None:
            failure = _End(HostStatus.FAILED, host.running, "Ansible gave no reason.", ())
        if failure is None and cut_off:
            failure = _End(HostStatus.INTERRUPTED, host.running, cut_off, ())
        changed = host.changes or self._counted("changed", name)
        end = failure or _End(HostStatus.CHANGED if changed else HostStatus.OK, "", "", ())
        return HostResult(
            name=name,
            status=end.status,
            changes=tuple(host.changes),
            diff="".join(host.diffs),
            warnings=tuple(host.warnings),
            reboot_required=host.reboot_required,
            task=end.task,
            message=end.message,
            problems=end.problems,
            node=host.node,
        )

    def _counted(self, column: str, name: str) -> bool:
        return bool(self._recap and (self._recap.get(column) or {}).get(name))

    def _complaint(self, code: int | None) -> str:
        """Ansible's own words, without the lines that it quotes from the user's files, which may hold secrets."""
        marked = [line for line in self._remarks if line.startswith(("[ERROR]", "[WARNING]", "ERROR", "Origin:"))]
        if any("ERROR" in line for line in marked):
            return "\n".join(["Ansible says:", *marked])
        ending = "was killed" if code is None else f"ended with code {code}"
        return "\n".join([f"Ansible {ending}.", *list(self._remarks)[-10:]])


def _action(data: Data) -> str:
    return str(data.get("resolved_action") or data.get("task_action") or "")


def _list(result: Data, key: str) -> list[Any]:
    value = result.get(key)
    return value if isinstance(value, list) else []


def _texts(parts: list[Data], key: str) -> Iterator[str]:
    return (text for part in parts for text in _list(part, key) if isinstance(text, str))


def _problems(parts: list[Data]) -> Iterator[Problem]:
    for part in parts:
        for found in _list(part, "problems"):
            if isinstance(found, Mapping) and {"code", "message", "fix"} <= found.keys():
                yield Problem(str(found["code"]), str(found["message"]), str(found["fix"]))


def _message(failed: list[Data]) -> str:
    texts = (str(part.get(key) or "").strip() for part in failed for key in ("msg", "stderr", "censored"))
    return "\n".join(dict.fromkeys(filter(None, texts))) or "The task gave no reason."
