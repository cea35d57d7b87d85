"""Each molecule scenario that is named after a role."""

import os
import subprocess

import pytest
import yaml

from tests.installs import TOOLS
from tests.paths import ROOT

SCENARIOS = ROOT / "extensions/molecule"
ROLES = sorted(role.name for role in (ROOT / "roles").iterdir() if (SCENARIOS / role.name).is_dir())


@pytest.mark.parametrize("role", ROLES)
def test_the_role_works_alone(role):
    (converge,) = yaml.safe_load((SCENARIOS / role / "converge.yml").read_text())
    assert [each["role"] for each in converge["roles"]] == [f"gpufleet.core.{role}"]
    tested = subprocess.run(
        [TOOLS / "molecule", "test", "--scenario-name", role],
        cwd=ROOT,
        env={**os.environ, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert tested.returncode == 0, tested.stdout
