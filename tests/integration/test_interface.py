"""The public interface only grows, and the reference describes it."""

from importlib import import_module

import pytest

from tools import interface, reference, sources
from tools.interface import snapshot, survey

MODULES = {plugin.name: plugin for plugin in sources.plugins() if plugin.kind == "module"}


@pytest.fixture(scope="module")
def present():
    return survey.present()


def test_nothing_was_removed_or_narrowed(present):
    broken = snapshot.breaks(snapshot.read(interface.RECORD), present)
    assert not broken, "\n".join([*broken, snapshot.ADVICE.format(interface.RECORD)])


def test_every_addition_is_recorded(present):
    new = snapshot.unrecorded(snapshot.read(interface.RECORD), present)
    assert not new, "\n".join([*new, f"Run scripts/interface to record these, and commit {interface.RECORD}."])


def test_the_script_records_an_addition_and_refuses_a_removal(present, tmp_path, capsys):
    record, flag = tmp_path / "record", "command gpufleet node pause > --wait"
    record.write_text(snapshot.text({name: traits for name, traits in present.items() if name != flag}))
    assert interface.main([], record) == 0
    assert capsys.readouterr().out == f"Recorded {flag}\n"
    assert snapshot.read(record) == present

    record.write_text(before := snapshot.text({**present, "playbook former": {}}))
    assert interface.main([], record) == 1
    assert "playbook former: is gone" in capsys.readouterr().err
    assert record.read_text() == before


def test_every_reference_page_is_up_to_date(capsys):
    assert reference.main(["--check"]) == 0, capsys.readouterr().err


class Declared(Exception):
    pass


def declare(argument_spec, **_):
    raise Declared(argument_spec)


def comparable(options):
    return {
        name: {
            "type": option.get("type", "str"),
            "required": option.get("required", False),
            "choices": set(option.get("choices", ())),
            **{key: option.get(key) for key in ("default", "elements", "aliases")},
            "options": comparable(option.get("options") or option.get("suboptions") or {}),
        }
        for name, option in options.items()
    }


# An action plugin takes the options in its module's place.
WITHOUT_SPEC = {file.stem for file in sources.ROOT.glob("plugins/action/*.py")}
WITH_SPEC = [name for name in MODULES if name not in WITHOUT_SPEC]


@pytest.mark.parametrize("name", WITH_SPEC)
def test_a_module_takes_what_it_documents(name, monkeypatch):
    """The snapshot and the reference go by the documentation."""
    module = import_module(f"ansible_collections.gpufleet.core.plugins.modules.{name}")
    monkeypatch.setattr(module, "Module", declare)
    with pytest.raises(Declared) as declared:
        module.main()
    assert comparable(declared.value.args[0]) == comparable(MODULES[name].documentation.get("options") or {})
