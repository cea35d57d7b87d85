"""Secrets as people paste and save them. The prompt is tested on a real terminal."""

import os
import pty
import select
import sys
import termios
import threading

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials

from gpufleet.cli.common import prompts

TOKEN = credentials.generate(credentials.TOKEN, credentials.pin_of(b"synthetic"), ["hub.example.org:8443"])
TEXT = TOKEN.text
ENTER = "\r"


def ask(file=None):
    return prompts.secret("registration token", credentials.parse_token, file, "--token-file", "GPUFLEET_TOKEN")


class Terminal:
    """Types one of `answers` at each prompt. An answer may come in pieces, each once the last has been read."""

    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        self.answers, self.prompts, self.typists = [], 0, []

    def write(self, text):
        if text.startswith("Paste the"):
            self.prompts += 1
            self.typists.append(threading.Thread(target=self._type, args=(self.answers.pop(0),)))
            self.typists[-1].start()

    def _type(self, answer):
        for piece in [answer] if isinstance(answer, str) else answer:
            os.write(self.keyboard, piece.encode())
            threading.Event().wait(0.05)

    def flush(self):
        pass

    def isatty(self):
        return True

    def fileno(self):
        return self.device

    encoding = "utf-8"


@pytest.fixture
def terminal(monkeypatch):
    made = Terminal()
    before = termios.tcgetattr(made.device)
    monkeypatch.delenv("GPUFLEET_TOKEN", raising=False)
    monkeypatch.setattr(prompts, "_SILENCE", 0.01)

    def answering(*answers):
        made.answers = list(answers)
        monkeypatch.setattr(sys, "stdin", made)
        monkeypatch.setattr(sys, "stderr", made)
        return made

    yield answering
    for typist in made.typists:
        typist.join()
    assert termios.tcgetattr(made.device) == before
    # Nothing was echoed, and nothing is left for the shell.
    assert select.select([made.keyboard, made.device], [], [], 0)[0] == []
    os.close(made.keyboard)
    os.close(made.device)


@pytest.mark.parametrize(
    "typed",
    [
        TEXT + ENTER,
        f'  "{TEXT}" ' + ENTER,
        f"\r{TEXT[:70]}\r\n{TEXT[70:]}\r\r",
        [TEXT[:70] + ENTER, TEXT[70:], ENTER],
        [f"\x1b[200~{TEXT[:70]}\r", f"{TEXT[70:]}\r\x1b[201~", ENTER],
        f"wrong\x15{TEXT}x\x7f\x1b[D" + ENTER,
    ],
    ids=["plain", "quoted", "wrapped", "wrapped and slow", "marked by the terminal", "corrected"],
)
def test_a_pasted_token_arrives_whole_and_unseen(terminal, typed):
    used = terminal(typed)
    assert (ask(), used.prompts) == (TOKEN, 1)


def test_a_token_that_lost_its_last_character_is_asked_for_again(terminal, monkeypatch):
    monkeypatch.setattr(prompts, "_SILENCE_IF_INCOMPLETE", 0.01)
    terminal(TEXT[:-1] + ENTER, TEXT + ENTER)
    assert ask() == TOKEN
    terminal(*[TEXT[:-1] + ENTER] * prompts.ATTEMPTS)
    with pytest.raises(FleetError, match="mistyped or cut short") as error:
        ask()
    assert TEXT[5:20] not in str(error.value)


def test_ctrl_d_gives_up(terminal):
    terminal("\x04")
    with pytest.raises(FleetError, match="No registration token was given"):
        ask()


@pytest.mark.parametrize("content", [f"{TEXT}\r\n".encode("utf-8-sig"), f"{TEXT}\r\n".encode("utf-16")])
def test_a_file_wins_over_the_environment_which_no_child_inherits(tmp_path, monkeypatch, content):
    monkeypatch.setenv("GPUFLEET_TOKEN", "stale")
    (tmp_path / "token").write_bytes(content)
    assert ask(tmp_path / "token") == TOKEN
    assert "GPUFLEET_TOKEN" not in os.environ


def test_a_token_in_place_of_a_path_is_not_repeated(tmp_path):
    with pytest.raises(FleetError, match="--token-file cannot be read") as error:
        ask(tmp_path / TEXT)
    assert TEXT not in str(error.value)


def test_without_a_terminal_it_names_the_other_ways(monkeypatch):
    monkeypatch.setenv("GPUFLEET_TOKEN", " ")
    monkeypatch.setenv("SUDO_USER", "ada")
    with pytest.raises(FleetError, match=r"--token-file.*--preserve-env=GPUFLEET_TOKEN"):
        ask()
