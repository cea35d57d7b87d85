"""The manual's commands fit today's command line and playbooks. None of them is run here."""

import re
import shlex
from itertools import groupby

import pytest
import typer

from tools import sources
from tools.sources import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.yaml")]
# It tells of commands that have gone.
PAGES.remove(ROOT / "CHANGELOG.md")
CODE = re.compile(r"(?ms)^ *```(?P<kind>\w*)\n(?P<block>.*?)^ *```|^#   (?P<comment>[^\n]+)|`(?P<span>[^`\n]+)`")


def lines(text):
    """Each with whether it is meant to be typed as it stands. A sentence may only name a command."""
    for found in CODE.finditer(text):
        code = (found["kind"] == "sh" and found["block"]) or found["comment"] or found["span"] or ""
        yield from ((line, not found["span"]) for line in code.splitlines() if "gpufleet" in line)


def commands(line):
    """The words of each of its commands, without `sudo`."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, words in groupby(lexer, lambda word: set(word) <= set(lexer.punctuation_chars)):
        words = list(words)
        yield words[words[0] == "sudo" :]


def parse(tree, words, is_whole):
    name, rest = words[0], words[1:]
    while rest and hasattr(tree[name], "commands") and not rest[0].startswith("-"):
        name = f"{name} {rest.pop(0)}"
        if name not in tree:
            raise LookupError(f"No such command: {name}")
    context = tree[name].context_class(tree[name], **tree[name].context_settings)
    if is_whole:
        tree[name].parse_args(context, rest)
    elif unknown := set(rest[: [*rest, "--"].index("--")]) - options(tree[name], context):
        for word in filter(lambda word: word.startswith("--"), unknown):
            raise LookupError(f"No such option: {word}")


def options(command, context):
    return {name for each in command.get_params(context) for name in (*each.opts, *each.secondary_opts)}


def faults(tree, text):
    for line, is_whole in lines(text):
        for words in commands(line) if is_whole or re.match("(sudo )?(gpufleet|ansible-playbook) ", line) else ():
            if words[:1] == ["ansible-playbook"]:
                named = {word.removeprefix("gpufleet.core.") for word in words if word.startswith("gpufleet.core.")}
                yield from (f"{line}: No such playbook: {name}" for name in named - set(sources.playbooks()))
            elif words[:1] == ["gpufleet"]:
                try:
                    parse(tree, words, is_whole)
                except (LookupError, typer.TyperException) as error:
                    yield f"{line}: {error}"


@pytest.fixture(scope="module")
def tree():
    return dict(sources.commands())


def test_every_command_in_the_manual_parses(tree):
    assert {str(page): found for page in PAGES if (found := list(faults(tree, page.read_text())))} == {}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("```sh\ngpufleet vm list && sudo gpufleet vm reboot  # why\n```", "No such command: gpufleet vm reboot"),
        ("1. So:\n\n   ```sh\n   (umask 077; gpufleet user add a --rank b | jq .)\n   ```", "No such option: --rank"),
        ("```sh\ngpufleet vm extend\n```", "hours"),
        ("```sh\ngpufleet capacity -o xml\n```", "xml"),
        ("```sh\ngpufleet vm list all\n```", "extra argument"),
        ("```sh\nansible-playbook -i hosts.yml gpufleet.core.sites\n```", "No such playbook: sites"),
        ("#   gpufleet sharing lode mig.yaml", "No such command: gpufleet sharing lode"),
        ("`gpufleet vm extend` is a name, and `gpufleet vm ssh --as b -- ls --all` wrong.", "No such option: --as"),
    ],
)
def test_what_has_gone_stale_is_found(tree, text, fault):
    (found,) = faults(tree, text)
    assert fault in found.partition(": ")[2]
