"""Imports point one way, and code that Ansible sends to hosts needs nothing but Python 3.9."""

import ast
import sys
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import pytest
import yaml

import gpufleet

ROOT = Path(__file__).parents[3]
PLUGINS = "ansible_collections.gpufleet.core.plugins"
UTILS = f"{PLUGINS}.module_utils"
# The files beside host/ and cluster/ serve both, except *module.py, which turn their results into Ansible's.
SHARED = [file.stem for file in ROOT.glob("plugins/module_utils/*.py") if not file.stem.endswith("module")]
COMMON = tuple(f"{UTILS}.{name}" for name in SHARED)
HOST = ("plugins/module_utils/host/**/*.py", *(f"plugins/module_utils/{name}.py" for name in SHARED))
NOT_EVERYWHERE = {"tomllib", "distutils", "imp", "cgi", "crypt", "pipes", "spwd", "telnetlib"}
STANDARD = tuple(sys.stdlib_module_names - NOT_EVERYWHERE)
# What each may import of the others.
PARTS = {
    "api": (),
    "guardian": (),
    "tunnel": (),
    "hub": ("cli.invitation",),
    "worker": ("api", "guardian.service"),
    "cli": ("api", "guardian"),
}


def files(*patterns):
    found = [file for pattern in patterns for file in sorted(ROOT.glob(pattern))]
    assert found, patterns
    return found


@cache
def imports(file):
    return list(_imports(file))


def _imports(file):
    top, *below = file.parent.relative_to(ROOT).parts
    package = ".".join(below if top == "src" else ["ansible_collections.gpufleet.core", top, *below])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def within(name, packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def offenders(patterns, allowed):
    return [
        f"{file.relative_to(ROOT)}: {name}" for file in files(*patterns) for name in imports(file) if not allowed(name)
    ]


def test_host_code_uses_the_standard_library_only():
    """So does the cluster code that it reaches, which travels to the host with it."""
    allowed = (*STANDARD, *COMMON, f"{UTILS}.host", f"{UTILS}.cluster")
    reached = files(*HOST)
    for file in reached:
        for name in imports(file):
            # rest.py imports yaml only to parse a kubeconfig, and host code hands it a parsed one.
            parses = file.name in ("rest.py", "safe_yaml.py") and name == "yaml"
            assert within(name, allowed) or parses, f"{file.relative_to(ROOT)}: {name}"
            if within(name, [f"{UTILS}.cluster"]):
                path = ROOT / "plugins/module_utils" / name.removeprefix(f"{UTILS}.").replace(".", "/")
                module = next(filter(Path.exists, (each.with_suffix(".py") for each in (path, path.parent))))
                reached += [] if module in reached else [module]


def test_cluster_code_imports_neither_ansible_nor_the_package():
    def allowed(name):
        ours = within(name, (*COMMON, f"{UTILS}.host", f"{UTILS}.cluster"))
        return ours or not within(name, ("ansible", "ansible_collections", "ansible_runner", "gpufleet"))

    assert offenders(["plugins/module_utils/cluster/**/*.py"], allowed) == []


def test_modules_import_only_what_ansible_sends_along():
    assert offenders(["plugins/modules/*.py"], lambda n: within(n, (*STANDARD, "ansible.module_utils", UTILS))) == []


def test_the_collection_needs_neither_the_package_nor_the_lab():
    assert offenders(["plugins/**/*.py"], lambda name: not within(name, ("gpufleet", "lab", "tests", "tools"))) == []


def test_the_package_imports_no_module_and_nothing_that_is_not_shipped():
    banned = (f"{PLUGINS}.modules", "lab", "tests", "tools")
    assert offenders(["src/**/*.py"], lambda name: not within(name, banned)) == []


@pytest.mark.parametrize("part", PARTS)
def test_a_part_of_the_package_imports_only_the_parts_below_it(part):
    banned = [f"gpufleet.{other}" for other in PARTS if other != part]
    below = [f"gpufleet.{other}" for other in PARTS[part]]
    assert offenders([f"src/gpufleet/{part}/**/*.py"], lambda n: within(n, below) or not within(n, banned)) == []


def test_code_for_hosts_parses_as_python_3_9():
    for file in files(*HOST, "plugins/module_utils/*.py", "plugins/modules/*.py"):
        ast.parse(file.read_text(), filename=file, feature_version=(3, 9))


@pytest.mark.parametrize("field", ["namespace", "name", "version"])
def test_galaxy_yml_names_this_release(field):
    expected = {"namespace": "gpufleet", "name": "core", "version": gpufleet.__version__}
    assert yaml.safe_load((ROOT / "galaxy.yml").read_text())[field] == expected[field]
