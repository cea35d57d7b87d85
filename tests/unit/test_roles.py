"""Roles meet only through their argument specs and the results that those describe."""

import re
from functools import cache
from graphlib import TopologicalSorter

import pytest
from ansible_collections.gpufleet.core.plugins.plugin_utils.inventory import variable_problems
from ansible_collections.gpufleet.core.plugins.plugin_utils.settings import setting_names

from tests.paths import ROOT
from tools import sources

SPECS = sources.roles()
USERS = [*(f"roles/{role}" for role in SPECS), "playbooks"]
# Where Jinja reads a variable, and where a task or a play sets one.
EXPRESSION = re.compile(r"\{\{(?:.|\n)*?\}\}|\b(?:when|break_when|changed_when):(?:.*)(?:\n +- (?!name:|role:).*)*")
VARIABLE = re.compile(r"(?<![\w.])_*[a-z]\w*\b(?!=[^=])")
IMPORT = re.compile(r"_role: \{name: gpufleet\.core\.(\w+)(?:, tasks_from: (\w+))?")


@cache
def text(user):
    files = (file for file in (ROOT / user).rglob("*.yml") if file.parent.name != "meta")
    return "\n".join(re.sub(r"(?m)^ *#.*", "", file.read_text()) for file in files)


def owner(variable):
    fitting = (role for role in SPECS if variable.lstrip("_").startswith(f"{role}_"))
    return max(fitting, key=len, default=None)


def inputs(role):
    return {name for entry in SPECS[role].values() for name in entry.get("options", ())}


def described(role):
    return set(re.findall(r"C\(((?:tasks_from=)?\w+)\)", str(SPECS[role])))


@cache
def foreign(user):
    """The variables of other roles that it reads, and the private ones that it so much as names."""
    names = {*VARIABLE.findall(" ".join(EXPRESSION.findall(text(user)))), *re.findall(r"\b__\w+", text(user))}
    return {name for name in names if owner(name) and f"roles/{owner(name)}" != user}


@pytest.mark.parametrize("user", USERS)
def test_no_private_variable_passes_between_roles(user):
    assert [name for name in foreign(user) if name.startswith("_")] == []


@pytest.mark.parametrize("user", USERS)
def test_what_is_used_of_another_role_is_in_its_spec(user):
    assert [name for name in foreign(user) if name not in inputs(owner(name)) | described(owner(name))] == []
    for role, entry in IMPORT.findall(text(user)):
        assert not entry or entry in SPECS[role] or f"tasks_from={entry}" in described(role), (role, entry)


@pytest.mark.parametrize("role", SPECS)
def test_every_import_has_the_form_that_these_tests_read(role):
    assert len(IMPORT.findall(text(f"roles/{role}"))) == len(re.findall(r"\w_role:", text(f"roles/{role}")))


def test_roles_have_no_cycle():
    """A role depends on those that it imports, or whose results it reads. Inputs are the inventory's, for all."""

    def needs(role):
        results = {owner(name) for name in foreign(f"roles/{role}") if name not in inputs(owner(name))}
        return results | {other for other, _ in IMPORT.findall(text(f"roles/{role}"))}

    order = list(TopologicalSorter({role: needs(role) for role in SPECS}).static_order())
    assert order.index("cluster_info") < order.index("hub") < order.index("k3s") < order.index("restore")


def test_preflight_takes_no_result_for_a_slip_of_the_pen():
    results = {name for role in SPECS for name in described(role) if owner(name)}
    assert "k3s_cluster" in results
    assert variable_problems(results, setting_names()) == []
