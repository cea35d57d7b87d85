"""A spec only validates and documents. The defaults that count are in defaults/main.yml, so the two must agree."""

import pytest
import yaml

from tools import sources

SPECS = sources.roles()
each_role = pytest.mark.parametrize("role", SPECS)


def options(role):
    return [item for entry in SPECS[role].values() for item in (entry.get("options") or {}).items()]


@each_role
def test_defaults_and_spec_agree(role):
    defaults = yaml.safe_load((sources.ROOT / "roles" / role / "defaults/main.yml").read_text()) or {}
    assert {name for name, option in options(role) if not option.get("required")} == set(defaults)
    for name, option in options(role):
        if name in defaults:
            assert repr(option.get("default")) == repr(defaults[name]), name


@each_role
def test_every_input_is_typed_described_and_named_after_its_role(role):
    for name, option in options(role):
        assert name.startswith(f"{role}_")
        assert option["type"] and option["description"], name


@each_role
def test_examples_use_the_role_and_only_its_real_variables(role):
    known = {name for other in SPECS for name, _ in options(other)}
    for entry in SPECS[role].values():
        assert f"gpufleet.core.{role}" in entry["examples"]
        for play in yaml.safe_load(entry["examples"]):
            used = {name for use in play.get("roles", []) if isinstance(use, dict) for name in use}
            assert {name for name in used | set(play.get("vars", {})) if name.startswith(tuple(SPECS))} <= known


@each_role
def test_examples_give_a_role_only_its_own_parameters(role):
    """Ansible refuses any other. Another role's variable belongs in `vars`."""
    plays = [play for entry in SPECS[role].values() for play in yaml.safe_load(entry["examples"])]
    for use in (use for play in plays for use in play.get("roles", [])):
        assert set(use) <= {"role", *dict(options(use["role"].rpartition(".")[2]))}
