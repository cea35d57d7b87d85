"""What the demo leaves to its user: keys, a tenant's kubeconfig and commands, which dial only the loopback."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials

from lab import doorway, kubernetes, pods
from lab.control import CommandFailed, Lab
from lab.playbook import PROGRAM
from lab.system import LabError, write

JOB_RUN = ("job", "run", "--gpu", "1", "--image", pods.IMAGE, "--", "sh", "hello.sh")
_HELLO = 'echo "Hello from $GPUFLEET_JOB."\nnvidia-smi -L | tee cards.txt\n'


class Handout:
    def __init__(self, folder: Path) -> None:
        self.folder, self.job = folder, folder / "hello"

    def fill(self, lab: Lab, hub: str, pool: str) -> None:
        """The hub must name its doorway as its address."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(0o700, parents=True)
        address = doorway.start(lab, hub).removeprefix("https://")
        # A run of site before the demo's may have made the key, with the address of that time.
        key = credentials.parse_key((lab.directory / f"{hub}.admin-key").read_text())._replace(addresses=(address,))
        write(self.folder / "admin-key", f"{key.text}\n", 0o600)
        tenant = lab.run(hub, f"gpufleet pool kubeconfig {pool} --server {doorway.start(lab, hub, 'api')}").stdout
        write(self.folder / "kubeconfig", tenant, 0o600)
        # The user's own login and kubeconfig stay as they are.
        self._command("gpufleet", PROGRAM.with_name("gpufleet"), XDG_CONFIG_HOME=self.folder / "config")
        own = {"KUBECONFIG": self.folder / "kubeconfig", "KUBECACHEDIR": self.folder / "cache"}
        self._command("kubectl", kubernetes.ensure() / "kubectl", **own)

    def invite(self, key: str) -> None:
        """A member's own login, and a folder to run."""
        self._command("member", PROGRAM.with_name("gpufleet"), XDG_CONFIG_HOME=self.folder / "member-config")
        write(self.folder / "member-key", f"{key}\n", 0o600)
        write(self.job / "hello.sh", _HELLO, 0o644)
        self.member("login", "--key-file", str(self.folder / "member-key"))

    def member(self, *args: str) -> None:
        """In the job's folder. What it says goes to the terminal."""
        if code := subprocess.run([self.folder / "member", *args], cwd=self.job, stdin=subprocess.DEVNULL).returncode:
            raise LabError(f"`gpufleet {shlex.join(args)}` exited {code}.")

    def give_away(self) -> None:
        """To whoever ran sudo."""
        user, group = (int(os.environ.get(name, -1)) for name in ("SUDO_UID", "SUDO_GID"))
        for path in (*self.folder.rglob("*"), self.folder):
            os.chown(path, user, group, follow_symlinks=False)

    def commands(self, pod: str) -> dict[str, list[str]]:
        """By what they are for."""
        gpufleet, kubectl, key = (shlex.quote(str(self.folder / name)) for name in ("gpufleet", "kubectl", "admin-key"))
        member, job = (shlex.quote(str(path)) for path in (self.folder / "member", self.job))
        return {
            "As the pool's member": [f"cd {job} && {member} {shlex.join(JOB_RUN)}", f"{member} job list"],
            "As the pool's tenant": [f"{kubectl} get pods", f"{kubectl} logs {pod}"],
            "As the fleet's admin, whose last command prints a new link": [
                f"{gpufleet} login --key-file {key}",
                f"{gpufleet} node list",
                f"{gpufleet} capacity",
                f"{gpufleet} open --no-browser",
            ],
        }

    def kubectl(self, *args: str, input: str | None = None) -> str:
        done = subprocess.run([self.folder / "kubectl", *args], input=input or "", capture_output=True, text=True)
        if done.returncode:
            raise CommandFailed(done.returncode, shlex.join(["kubectl", *args]), done.stdout, done.stderr)
        return done.stdout

    def _command(self, name: str, program: Path, **variables: Path) -> None:
        words = shlex.join(["env", *(f"{key}={value}" for key, value in variables.items()), str(program)])
        write(self.folder / name, f'#!/bin/sh\nexec {words} "$@"\n', 0o700)
