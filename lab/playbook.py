"""Runs ansible-playbook as an operator would, and keeps what it reported."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lab.control import Lab

PROGRAM = Path(sys.executable).with_name("ansible-playbook")


@dataclass
class Run:
    code: int = 0
    output: str = ""
    recap: dict[str, dict[str, int]] = field(default_factory=dict)
    results: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))

    @property
    def changes(self) -> dict[str, list[str]]:
        """By host, the `changes` of all modules."""
        lists = {
            host: [c for result in found for c in result.get("changes", [])] for host, found in self.results.items()
        }
        return defaultdict(list, lists)

    def problems(self, host: str) -> list[dict[str, str]]:
        """Those of the host's last task."""
        found: list[dict[str, str]] = self.results[host][-1].get("problems", [])
        return found


@contextmanager
def started(
    playbook: str | Path,
    inventory: Path,
    *args: str,
    extra_vars: Mapping[str, object] | None = None,
    program: Path = PROGRAM,
    env: Mapping[str, str] | None = None,
) -> Iterator[tuple[subprocess.Popen[str], Run]]:
    """The process leads a session of its own. The Run is filled in as the block ends."""
    name = f"gpufleet.core.{playbook}" if str(playbook).isidentifier() else str(playbook)
    variables = ("-e", json.dumps(extra_vars)) if extra_vars else ()
    run = Run()
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "record")
        record.touch()
        recording = {
            "LAB_RECORD": str(record),
            "ANSIBLE_CALLBACK_PLUGINS": str(Path(__file__).with_name("callback_plugins")),
        }
        with subprocess.Popen(
            [program, "-i", inventory, name, *variables, *args],
            env={**(env or os.environ), **recording, "ANSIBLE_INJECT_FACT_VARS": "false", "ANSIBLE_NOCOLOR": "1"},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            yield process, run
            run.output += process.communicate()[0]
        run.code = process.returncode
        # A killed run may end in half a line.
        for event in map(json.loads, record.read_text().split("\n")[:-1]):
            if "recap" in event:
                run.recap = {host: {**counts, "failed": counts["failures"]} for host, counts in event["recap"].items()}
            else:
                run.results[event["host"]].append({**event["result"], "task": event["task"]})


def run_playbook(playbook: str | Path, inventory: Path, *args: str, **options: Any) -> Run:
    with started(playbook, inventory, *args, **options) as (_, run):
        pass
    return run


@contextmanager
def counting_calls(lab: Lab) -> Iterator[tuple[dict[str, str], Counter[str]]]:
    """An environment that notes each of Ansible's SSH commands, and their counts by host once the block ends."""
    calls: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        wrapper = Path(folder, "ssh")
        wrapper.write_text('#!/bin/sh\nprintf "%s\\n" "$@" >>"$0.log"\nexec ssh "$@"\n')
        wrapper.chmod(0o755)
        yield {**os.environ, "ANSIBLE_SSH_EXECUTABLE": str(wrapper)}, calls
        names = {host.address: name for name, host in lab.hosts().items()}
        calls.update(names[word] for word in wrapper.with_suffix(".log").read_text().splitlines() if word in names)
