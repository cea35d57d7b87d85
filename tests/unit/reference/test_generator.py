import pytest

from tools import reference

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


@pytest.fixture
def root(tmp_path):
    for folder in ("meta", "tasks"):
        (tmp_path / "roles/tea" / folder).mkdir(parents=True)
    (tmp_path / "roles/tea/meta/argument_specs.yml").write_text(SPEC)
    return tmp_path


def test_pages_show_everything_in_the_spec(root):
    assert reference.main([], root) == 0
    overview = (root / "docs/roles.md").read_text()
    for page in (overview, (root / "roles/tea/README.md").read_text()):
        assert "Fills `/srv/pot`.\n\nEmpty it to undo." in page
        assert '| `tea_hot` | bool | `"{{ gpufleet_hot \\| default(false) }}"` | Whether to boil. |' in page
        assert '| `tea_year` | raw | `"20.10"` |' in page
        assert '| required | The leaf. One of `green`, `"no"`. |' in page
        assert "| `tea_cups.size` | int | `2` |" in page
        assert "```yaml\n- hosts: all\n```" in page
        assert "## `tasks_from: pour`\n\nPour it.\n\nInto cups." in page
    assert "| `gpufleet_hot` | [`tea_hot`](#tea) |" in overview


def test_check_fails_on_a_missing_or_stale_page_and_writes_nothing(root, capsys):
    assert reference.main(["--check"], root) == 1
    assert not (root / "docs").exists()
    reference.main([], root)
    assert reference.main(["--check"], root) == 0
    capsys.readouterr()
    (root / "roles/tea/meta/argument_specs.yml").write_text(SPEC.replace("harvest", "vintage"))
    assert reference.main(["--check"], root) == 1
    assert "roles/tea/README.md is out of date" in capsys.readouterr().err
    assert "harvest" in (root / "roles/tea/README.md").read_text()


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("O(a=b), V(f(x\\)) and P(a.b.c#lookup)", "`a=b`, `f(x)` and `a.b.c`"),
        ("B(one) I(two) U(https://example.org)", "**one** *two* <https://example.org>"),
        ("L(k3s, in short, https://example.org)", "[k3s, in short](https://example.org)"),
        ("each GPU(s)\n  here", "each GPU(s) here"),
    ],
)
def test_markup(markup, expected):
    assert reference.markdown(markup) == expected
