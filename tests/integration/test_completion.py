"""Completion, through the script that the command prints and a real bash."""

import shlex
import subprocess

import pytest

from tests.installs import TOOLS

PRESS_TAB = """
{load}
COMP_WORDS=({words}) COMP_CWORD={last}
read -ra hook < <(complete -p gpufleet)
"${{hook[-2]}}" gpufleet
printf '%s\\n' "${{COMPREPLY[@]}}"
"""


@pytest.fixture
def offered(tmp_path):
    def press_tab(line, load='eval "$(gpufleet --show-completion)"'):
        words = line.split(" ")
        script = PRESS_TAB.format(load=load, words=shlex.join(words), last=len(words) - 1)
        environment = {"PATH": f"{TOOLS}:/usr/bin:/bin", "HOME": str(tmp_path)}
        done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return press_tab


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("gpufleet node pa", ["pause"]),
        ("gpufleet node prepare --re", ["--reboot"]),
        ("gpufleet node pause gpu-1 --evict --st", ["--stop-vms"]),
        ("gpufleet node status -o ", ["table", "json", "yaml"]),
        ("gpufleet node status --kubeconfig ", []),  # bash then offers files.
    ],
)
def test_commands_options_and_values_are_offered(offered, line, expected):
    assert offered(line) == expected


def test_installed_completion_is_loaded_by_the_shells_start_file(offered):
    assert offered("gpufleet cap", load="gpufleet --install-completion >/dev/null; . ~/.bashrc") == ["capacity"]
