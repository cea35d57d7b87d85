"""ansible-doc renders every plugin and role."""

import ast
import json

import pytest

from tests.installs import ROOT, TOOLS, run

FOLDERS = {"module": "modules", "filter": "filter", "lookup": "lookup", "inventory": "inventory", "test": "test"}


def names_in(file):
    """A file of filters or tests names them in the mapping that its class returns."""
    if file.parent.name not in ("filter", "test"):
        return [file.stem]
    (method,) = (
        node for node in ast.walk(ast.parse(file.read_text())) if getattr(node, "name", "") == f"{file.parent.name}s"
    )
    return [key.value for key in method.body[-1].value.keys]


def plugins(kind):
    files = (ROOT / "plugins" / FOLDERS[kind]).glob("[!_]*.py")
    return sorted(f"gpufleet.core.{name}" for file in files for name in names_in(file))


@pytest.mark.parametrize("kind", [kind for kind in FOLDERS if plugins(kind)])
def test_every_plugin_renders(kind, tmp_path):
    command = (TOOLS / "ansible-doc", "--type", kind, *plugins(kind))
    assert run(*command, cwd=tmp_path).count(f"> {kind.upper()} ") == len(plugins(kind))
    for name, page in json.loads(run(*command, "--json", cwd=tmp_path)).items():
        assert page["doc"]["short_description"] and page["examples"], name
        assert page["return"] or kind == "inventory", name
        if kind == "module":
            assert {"check_mode", "diff_mode"} <= page["doc"]["attributes"].keys(), name


def test_every_role_renders(tmp_path):
    roles = sorted(f"gpufleet.core.{role.name}" for role in (ROOT / "roles").iterdir())
    text = run(TOOLS / "ansible-doc", "--type", "role", *roles, cwd=tmp_path)
    assert text.count("ENTRY POINT: ") >= len(roles) and all(role in text for role in roles)
