"""A script stands in for pytest: it notes each piece that it runs, and does what that piece's file says."""

import subprocess

import pytest

from tools import slow_tier

FILES = {"tests/slow/test_a.py": "", "tests/slow/p/__init__.py": "", "tests/slow/p/test_b.py": "", "page.md": "Words"}
ONE, PACKAGE = "tests/slow/test_a.py", "tests/slow/p"
PYTEST = """
[ "$1" != --collect-only ] || exec find tests -name 'test_*' -printf '%p::test\\n'
echo "$3" >>../ran; echo "== 1 passed =="; [ -d "$3" ] || . "./$3"
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(slow_tier, "PYTEST", ("sh", "-c", PYTEST, "pytest"))
    for name, text in FILES.items():
        (tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "code" / name).write_text(text)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path / "code", check=True)
    return tmp_path / "code"


def run(root, pieces=(PACKAGE, ONE), anew=False, **options):
    """The exit code, and what it has run."""
    (ran := root.parent / "ran").write_text("")
    tier = slow_tier.Tier(root, root.parent / "notes")
    tier.forget(pieces if anew else ())
    tier.run(pieces, **options)
    return tier.report(), sorted(ran.read_text().split())


def test_a_later_run_goes_on_and_only_the_last_says_that_all_passed(root, capsys):
    assert run(root, minutes=0) == (3, [])
    assert run(root, [ONE]) == (3, [ONE])
    assert "All" not in capsys.readouterr().out
    assert run(root) == (0, [PACKAGE])
    assert "All 2 pieces" in capsys.readouterr().out
    assert run(root, anew=True, at_once=2) == (0, [PACKAGE, ONE])


def test_what_has_failed_runs_again(root):
    (root / ONE).write_text("exit 1")
    assert [run(root), run(root)] == [(1, [PACKAGE, ONE]), (1, [ONE])]


def test_notes_hold_only_for_the_same_code_and_examples(root):
    run(root)
    (root / "page.md").write_text("Other words")
    assert run(root) == (0, [])
    for name, text in (("page.md", "```sh\ntrue\n```"), ("new.py", "")):
        (root / name).write_text(text)
        assert run(root) == (0, [PACKAGE, ONE])


def test_a_piece_during_which_the_code_changed_has_not_passed(root):
    (root / ONE).write_text("touch new.py")
    assert run(root) == (1, [PACKAGE, ONE])
    (root / "new.py").unlink()
    assert run(root, minutes=0) == (3, [])


def test_pieces_with_the_same_hosts_take_turns():
    first, second = slow_tier.IN_TURN[0]
    assert slow_tier.turns([second, ONE, first, PACKAGE]) == [[second, first], [ONE], [PACKAGE]]
