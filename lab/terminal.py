"""A person at a lab host's keyboard: a login shell on a real terminal, with a password for sudo."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import pexpect

from lab import ssh
from lab.control import Lab

PASSWORD = "lab-password"
PATIENCE = 900
_ENDED = r"(?s)\[exit ([0-9]+)\].*?\$ "
_SUDO = r"\[sudo\] password for \S+: "


@dataclass(frozen=True)
class Typed:
    """`screen` is what the terminal showed, echoes included."""

    code: int
    screen: str


class Terminal:
    def __init__(self, lab: Lab, host: str, user: str) -> None:
        """Makes the user if need be, as a desktop's installer would."""
        lab.run(host, f"id {user} || {{ useradd -mG sudo -s /bin/bash {user}; echo {user}:{PASSWORD} | chpasswd; }}")
        program, *arguments = ssh.command(lab.host(host), "-tt")
        login = f"TERM=xterm exec su - {user}"
        self._shell = pexpect.spawn(program, [*arguments, login], encoding="utf-8", dimensions=(50, 400))
        self._shell.expect_exact("$ ", timeout=PATIENCE)
        # Not in the prompt itself, which the shell draws again after a paste.
        self.type("""PS1='$ ' PROMPT_COMMAND='echo "[exit $?]"' """)

    def type(self, command: str, answers: Mapping[str, str] | None = None, code: int | None = 0) -> Typed:
        """Paste a command and press Enter. `answers` maps a question's text to the keys that are typed at it."""
        self._shell.send(f"\x1b[200~{command}\x1b[201~\r")
        replies = {_SUDO: f"{PASSWORD}\r", **{re.escape(question): keys for question, keys in (answers or {}).items()}}
        # A question that nobody expected is declined, so that the test fails at once.
        replies |= {"Go ahead\\? \\[y/N\\] ": "\r", "is not shown\\): ": "\x04"}
        screen, asked = "", list(replies)
        while found := self._shell.expect([_ENDED, *asked], timeout=PATIENCE):
            screen += self._shell.before + self._shell.after
            self._shell.send(replies[asked[found - 1]])
        screen = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|\r", "", screen + self._shell.before)
        typed = Typed(int(self._shell.match[1]), screen)
        assert code in (None, typed.code), f"exit {typed.code}:\n{screen}"
        return typed

    def start(self, command: str) -> "pexpect.spawn[str]":
        """For a program that goes on talking. It gives the terminal itself."""
        self._shell.timeout = PATIENCE
        self._shell.send(f"{command}\r")
        return self._shell

    def close(self) -> None:
        self._shell.close(force=True)
