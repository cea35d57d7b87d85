"""`k3s token create` and `k3s token delete`, which only write and remove a Secret."""

import argparse
import re
import secrets
import string
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from . import kube, paths, tokens
from .log import FatalError, NotCoveredError

_SECONDS = {"h": 3600, "m": 60, "s": 1}


def run(arguments: list[str]) -> None:
    if arguments[:1] not in (["create"], ["delete"]):
        raise NotCoveredError(" ".join(["k3s token", *arguments[:1]]))
    parser = argparse.ArgumentParser(prog=f"k3s token {arguments[0]}")
    parser.add_argument("token", nargs="?" if arguments[0] == "create" else None)
    parser.add_argument("--ttl", type=duration, default=timedelta(hours=24))
    parser.add_argument("--description", default="")
    parser.add_argument("--data-dir", "-d", type=Path, default=paths.DATA)
    options = parser.parse_args(arguments[1:])

    tls = options.data_dir / "server" / "tls"
    try:
        admin = yaml.safe_load((options.data_dir / "server/cred/admin.kubeconfig").read_text())
        port = urlsplit(admin["clusters"][0]["cluster"]["server"]).port or 443
        api = kube.Client(port, tls / "server-ca.crt", tls / "client-admin")
        if arguments[0] == "delete":
            name = options.token.partition(".")[0]
            api.call("DELETE", f"{kube.SECRETS}/bootstrap-token-{name}")
            print(f'bootstrap token "{name}" deleted')
        else:
            token = options.token or f"{_random(6)}.{_random(16)}"
            api.call("POST", kube.SECRETS, secret(token, options.ttl, options.description))
            print(tokens.pinned((tls / "server-ca.crt").read_bytes(), token))
    except (OSError, kube.ApiError, tokens.TokenError) as error:
        raise FatalError(str(error)) from error


def secret(token: str, ttl: timedelta, description: str) -> kube.Object:
    if not tokens.parse(token).is_bootstrap:
        raise FatalError("the bootstrap token was not of the form [a-z0-9]{6}.[a-z0-9]{16}")
    name, _, value = token.partition(".")
    data = {
        "token-id": name,
        "token-secret": value,
        "usage-bootstrap-authentication": "true",
        "usage-bootstrap-signing": "true",
        "auth-extra-groups": "system:bootstrappers:k3s:default-node-token",
    }
    if ttl:
        data["expiration"] = (datetime.now(UTC) + ttl).strftime("%Y-%m-%dT%H:%M:%SZ")
    if description:
        data["description"] = description
    return {
        "metadata": {"name": f"bootstrap-token-{name}"},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": data,
    }


def duration(text: str) -> timedelta:
    if not re.fullmatch(r"0|(\d+[hms])+", text):
        raise ValueError(text)
    return timedelta(seconds=sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)([hms])", text)))


def _random(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))
