import pytest

from tools import reference
from tools.reference import commands, markup

SPEC = """
argument_specs:
  main:
    short_description: Brew tea
    description: [Fills C(/srv/pot)., Empty it to undo.]
    examples: "- hosts: all\\n"
    options:
      tea_hot: {type: bool, default: "{{ gpufleet_hot | default(false) }}", description: Whether to boil.}
      tea_year: {type: raw, default: "20.10", description: The harvest.}
      tea_kind: {type: str, required: true, choices: [green, "no"], description: The leaf.}
      tea_cups:
        type: list
        elements: dict
        description: The cups.
        options:
          size: {type: int, default: 2, description: In decilitres.}
  pour:
    short_description: Pour it
    description: Into cups.
"""
MODULE = """
DOCUMENTATION = '''
module: kettle
short_description: Boil water
description: Needs O(litres).
extends_documentation_fragment: gpufleet.core.shared.info
options:
  litres: {description: How much., type: int, required: true}
'''
EXAMPLES = "- gpufleet.core.kettle: {litres: 1}"
RETURN = "steam: {description: What is left., type: dict, returned: always, contains: {hot: {description: Is it.}}}"
"""
FRAGMENT = """
class ModuleDocFragment:
    INFO = "{options: {socket: {description: Where., type: path}}, attributes: {check_mode: {support: full}}}"
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "page", lambda: ["# Commands"])
    for folder in ("meta", "tasks"):
        (tmp_path / "roles/tea" / folder).mkdir(parents=True)
    (tmp_path / "roles/tea/meta/argument_specs.yml").write_text(SPEC)
    return tmp_path


def test_pages_show_everything_in_the_spec(root):
    assert reference.main(["--quick"], root) == 0
    overview = (root / "docs/reference/roles.md").read_text()
    for page in (overview, (root / "roles/tea/README.md").read_text()):
        assert "Fills `/srv/pot`.\n\nEmpty it to undo." in page
        assert '| `tea_hot` | bool | `"{{ gpufleet_hot \\| default(false) }}"` | Whether to boil. |' in page
        assert '| `tea_year` | raw | `"20.10"` |' in page
        assert '| required | The leaf. One of `green`, `"no"`. |' in page
        assert "| `tea_cups.size` | int | `2` |" in page
        assert "```yaml\n- hosts: all\n```" in page
        assert "## `tasks_from: pour`\n\nPour it.\n\nInto cups." in page
    assert "| `gpufleet_hot` | [`tea_hot`](#tea) |" in overview


def test_a_module_is_shown_with_its_fragment_and_results(root):
    for path, text in (("modules/kettle.py", MODULE), ("doc_fragments/shared.py", FRAGMENT)):
        (root / "plugins" / path).parent.mkdir(parents=True)
        (root / "plugins" / path).write_text(text)
    reference.main(["--quick"], root)
    page = (root / "docs/reference/modules.md").read_text()
    assert "## kettle\n\nBoil water.\n\nNeeds `litres`.\n\nCheck mode: full." in page
    assert "| `litres` | int | required | How much. |\n| `socket` | path |  | Where. |" in page
    assert "| `steam` | dict | always | What is left. |\n| `steam.hot` |" in page


def test_check_fails_on_a_missing_or_stale_page_and_writes_nothing(root, capsys):
    assert reference.main(["--check", "--quick"], root) == 1
    assert not (root / "docs").exists()
    reference.main(["--quick"], root)
    assert reference.main(["--check", "--quick"], root) == 0
    capsys.readouterr()
    (root / "roles/tea/meta/argument_specs.yml").write_text(SPEC.replace("harvest", "vintage"))
    assert reference.main(["--check", "--quick"], root) == 1
    assert "roles/tea/README.md is out of date" in capsys.readouterr().err
    assert "harvest" in (root / "roles/tea/README.md").read_text()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("O(a=b), V(f(x\\)) and P(a.b.c#lookup)", "`a=b`, `f(x)` and `a.b.c`"),
        ("B(one) I(two) U(https://example.org)", "**one** *two* <https://example.org>"),
        ("L(k3s, in short, https://example.org)", "[k3s, in short](https://example.org)"),
        ("each GPU(s)\n  here", "each GPU(s) here"),
    ],
)
def test_markup(text, expected):
    assert markup.markdown(text) == expected
