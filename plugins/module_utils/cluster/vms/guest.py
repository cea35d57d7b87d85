"""What a guest does at its first boot: cloud-init's user data, with the member's own merged in."""

from __future__ import annotations

import hashlib
import json
import secrets
from typing import Any, NamedTuple

import yaml

from ...base import safe_yaml
from ...base.values import BadSetting
from .options import Options

LOGIN, SSH_PORT, NOTICE_PORT = "member", 22, 7022
MOST_BYTES = 32 * 1024
_FOLDER = "/usr/local/lib/gpufleet"
_OURS = ("user", "ssh_keys", "password")

# Only a number comes from outside, so whoever reaches the port can put no text on a terminal.
_NOTICE = """#!/bin/sh
read -r minutes
case $minutes in '' | *[!0-9]*) exit 1 ;; esac
text="The rental of this VM ends in $minutes min. It then shuts down, and its disk is kept.
To go on, run 'gpufleet vm extend --hours 2' on your own machine."
for terminal in /dev/pts/[0-9]* /dev/ttyS0; do
  [ -c "$terminal" ] && printf '\\n\\a%s\\n' "$text" | timeout 2 dd of="$terminal" oflag=noctty status=none
done
echo told
"""
_NOTICE_SOCKET = f"""[Socket]
ListenStream={NOTICE_PORT}
Accept=yes
MaxConnections=4

[Install]
WantedBy=sockets.target
"""
_NOTICE_SERVICE = f"""[Unit]
CollectMode=inactive-or-failed

[Service]
ExecStart={_FOLDER}/notice
StandardInput=socket
StandardError=journal
RuntimeMaxSec=60
"""
_DRIVER = """#!/bin/sh
note=/etc/motd.d/gpufleet-driver
say() { mkdir -p /etc/motd.d && echo "$1" | tee $note; }
apt() { DEBIAN_FRONTEND=noninteractive apt-get --yes -o DPkg::Lock::Timeout=600 "$@"; }

install() {
  . /etc/os-release
  case $ID in
  ubuntu)
    apt update && apt install ubuntu-drivers-common && DEBIAN_FRONTEND=noninteractive ubuntu-drivers install
    ;;
  debian)
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources; do
      [ -f $file ] && sed -Ei '/ non-free( |$)/! s/^(Components:|deb ).*/& contrib non-free non-free-firmware/' $file
    done
    flavour=$(uname -r | sed -E 's/^[^-]*-([0-9]+-)?//')
    apt update && apt install --no-install-recommends "linux-headers-$(uname -r)" "linux-headers-$flavour" \\
      nvidia-kernel-dkms nvidia-smi libcuda1
    ;;
  *)
    echo "Only Debian's and Ubuntu's drivers are known here."
    return 1
    ;;
  esac
}

say "NVIDIA's driver is being installed. 'cloud-init status --wait' waits for that."
if ! install; then
  say "NVIDIA's driver could not be installed. See /var/log/cloud-init-output.log, and run 'sudo $0'."
  exit 1
fi
modprobe -r nouveau 2>/dev/null
if modprobe nvidia && nvidia-smi; then
  rm $note
else
  say "NVIDIA's driver is installed, and does not answer yet. Run 'sudo reboot', and then 'nvidia-smi'."
  mkdir -p /run/motd.d && mv $note /run/motd.d/
fi
"""


class Setup(NamedTuple):
    """What a member gives. Either may hold secrets."""

    script: str
    config: dict[str, Any]

    @classmethod
    def read(cls, script: str, cloud_init: str) -> Setup:
        script, cloud_init = (text.removeprefix("\ufeff").replace("\r\n", "\n") for text in (script, cloud_init))
        if len(json.dumps([script, cloud_init])) > MOST_BYTES:
            fix = "Have a short script fetch the rest."
            raise BadSetting("The startup script and cloud-init", f"take over {MOST_BYTES // 1024} KiB", fix)
        if "\0" in script or not all(text.encode(errors="ignore").decode() == text for text in (script, cloud_init)):
            raise BadSetting("The startup script or cloud-init", "is no text", "Give a text file, in UTF-8.")
        script = script.lstrip()
        if script.lower().startswith("#cloud-config"):
            raise BadSetting("The startup script", "is a #cloud-config", "Give it as the cloud-init file.")
        return cls(script if script.startswith("#!") or not script else f"#!/bin/bash\n{script}", _config(cloud_init))

    @property
    def digest(self) -> str:
        """Only those who may read the Secret, and admins, see it."""
        return hashlib.sha256(yaml.safe_dump([self.script, self.config], sort_keys=False).encode()).hexdigest()


class FirstBoot(NamedTuple):
    host_key: str
    """The public half."""
    secret: dict[str, str]
    """KubeVirt reads `userdata`."""


def first_boot(options: Options, setup: Setup) -> FirstBoot:
    """The host key is made here, so that it is known before the first connection."""
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, password = Ed25519PrivateKey.generate(), "-".join(secrets.token_hex(2) for _ in range(4))
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()
    private = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()).decode()
    steps = {"install-driver": _DRIVER * (options.driver and options.gpu > 0), "startup": setup.script}
    steps = {f"{_FOLDER}/{name}": text for name, text in steps.items() if text}
    units = {"gpufleet-notice.socket": _NOTICE_SOCKET, "gpufleet-notice@.service": _NOTICE_SERVICE}
    files = [_file(path, text, "0700") for path, text in {f"{_FOLDER}/notice": _NOTICE, **steps}.items()]
    files += [_file(f"/etc/systemd/system/{name}", text, "0644") for name, text in units.items()]
    theirs = setup.config
    # cloud-init reports only how the last command ended.
    commands = ["systemctl enable --now gpufleet-notice.socket", *(f"{path} || gpufleet_failed=1" for path in steps)]
    config = {
        "ssh_pwauth": False,
        **theirs,
        "user": {"name": LOGIN},
        "password": password,
        "chpasswd": {"expire": False, **theirs.get("chpasswd", {})},
        "ssh_keys": {"ed25519_private": private, "ed25519_public": public},
        "ssh_authorized_keys": [*options.ssh_keys, *theirs.get("ssh_authorized_keys", [])],
        # sshd starts before systemd lets anyone but root log in.
        "bootcmd": ["rm -f /run/nologin", *theirs.get("bootcmd", [])],
        "write_files": [*files, *theirs.get("write_files", [])],
        "runcmd": [*commands, *theirs.get("runcmd", []), '[ "$?${gpufleet_failed-}" = 0 ]'],
    }
    # cloud-init ignores `password` once any user's is listed.
    if (passwords := config["chpasswd"]).get("users") or passwords.get("list"):
        passwords["users"] = [{"name": LOGIN, "password": password, "type": "text"}, *(passwords.get("users") or [])]
    if "default" not in theirs.get("users", ["default"]):
        config["users"] = ["default", *theirs["users"]]
    userdata = "#cloud-config\n" + yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=2**20)
    return FirstBoot(public, {"userdata": userdata, "password": password})


def _config(text: str) -> dict[str, Any]:
    what, first = "The cloud-init file", text.lstrip().lower()
    if first.startswith("#!"):
        raise BadSetting(what, "is a script", "Give it as the startup script.")
    found = safe_yaml.load(text, what, unique=str.strip) if first else None
    if first.startswith(("## template", "#include", "content-type:")) or not isinstance(found or {}, dict):
        raise BadSetting(what, "is no plain #cloud-config", "Give one YAML mapping, with keys such as `packages`.")
    config = {key: value for key, value in (found or {}).items() if value is not None}
    if taken := [key for key in _OURS if key in config]:
        raise BadSetting(what, f"sets {taken[0]}, which is set for you", "Leave it out. `users` adds further logins.")
    lists = dict.fromkeys(("ssh_authorized_keys", "write_files", "bootcmd", "runcmd", "users"), list)
    for key, kind in {**lists, "chpasswd": dict}.items():
        if not isinstance(config.get(key, kind()), kind):
            raise BadSetting(what, f"has a malformed {key}", f"Write it as a {'list' if kind is list else 'mapping'}.")
    if not isinstance(config.get("chpasswd", {}).get("users") or [], list):
        raise BadSetting(what, "has malformed users in chpasswd", "Write them as a list.")
    return config


def _file(path: str, text: str, mode: str) -> dict[str, str]:
    return {"path": path, "content": text, "permissions": mode}
