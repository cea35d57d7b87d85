"""Finds what in the operator's tasks would get round a rollout's checks. It catches slips, and is no sandbox."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ..module_utils.base.errors import Problem
from ..module_utils.host.lifecycle.maintain.boot import MARK

_COMMANDS, _INCLUDES = ("command", "shell", "raw"), ("include_tasks", "import_tasks")
_REBOOT = re.compile(
    r"(?:^|[;&|(])\s*(?:(?:sudo|nohup|exec|then)\s+)*(?:/\S*/)?"
    r"(?:reboot|shutdown|(?:tel)?init\s+6|systemctl\s+(?:-\S+\s+)*(?:reboot|kexec))(?=[\s;&|)]|$)",
    re.MULTILINE,
)
_ENDINGS = ("end_play", "end_batch", "end_host", "end_role")


def problems(path: Path, load: Callable[[Path], object]) -> list[Problem]:
    """`load` reads a file as Ansible does. Files that it includes by a plain name are read too."""
    if not path.is_file():
        fix = "Give a file of tasks. A relative path starts where ansible-playbook was started."
        return [Problem("bad_setting", f"maintain_tasks names {path}, which is no file.", fix)]
    tasks = load(path)
    if not (isinstance(tasks, list) and tasks and all(isinstance(t, Mapping) and "hosts" not in t for t in tasks)):
        fix = "Give it the form of a role's tasks/main.yml, with no `hosts`."
        return [Problem("bad_setting", f"{path} is no list of tasks.", fix)]
    return list(dict.fromkeys(_scan(tasks, path, load, {}, {path.resolve()})))


def _scan(
    tasks: object, path: Path, load: Callable[[Path], object], seen: dict[int, object], files: set[Path]
) -> Iterator[Problem]:
    """`seen` keeps aliases from being walked again."""
    if not isinstance(tasks, list) or id(tasks) in seen:
        return
    seen[id(tasks)] = tasks
    for task in (task for task in tasks if isinstance(task, Mapping)):
        title = f"The task {task['name']!r} in {path}" if isinstance(task.get("name"), str) else f"A task in {path}"
        for key, value in task.items():
            action, text = re.sub(r"^ansible\.(builtin|legacy)\.", "", str(key)), _text(value)
            if action in ("block", "rescue", "always"):
                yield from _scan(value, path, load, seen, files)
            elif action in _INCLUDES and (other := (path.parent / text).resolve()).is_file() and other not in files:
                yield from _scan(load(other), other, load, seen, files | {other})
            elif action == "reboot" or (action in _COMMANDS and _REBOOT.search(text)):
                fix = f"Have it create {MARK} instead, or set maintain_reboot=always."
                yield Problem("task_reboots", f"{title} reboots, with no consent and no check of the kernel.", fix)
            elif action == "meta" and text in _ENDINGS:
                yield Problem(
                    "task_ends_play", f"{title} has {text}, which would skip the gate.", "Use `when` instead."
                )


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        value = value.get("cmd") or value.get("argv") or value.get("file")
    words = value if isinstance(value, list) else [value]
    return " ".join(word for word in words if isinstance(word, str)).strip()
