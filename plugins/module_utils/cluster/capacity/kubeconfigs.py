"""A further cluster's kubeconfig, cut down to an address and a credential.

The hub uses it as a service, so nothing in it may name a program to run or a file to read.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...base.errors import FleetError
from ...kube.client import Json, KubeClient
from ...kube.kubeconfig import with_one_context
from ...kube.stdlib_transport import StdlibTransport
from . import documents

LARGEST_FILE, LARGEST_ACCESS = 2**20, 24 * 2**10
_KEPT = {
    "cluster": ("server", "certificate-authority-data", "tls-server-name"),
    "user": ("token", "client-certificate-data", "client-key-data"),
}
_FLATTEN = "Embed it, with `kubectl config view --minify --flatten`."
_TOKEN = "Use a ServiceAccount's token, as docs/share/capacity.md shows."
_REFUSED = {
    **dict.fromkeys(("exec", "auth-provider"), f"logs in through a plugin. {_TOKEN}"),
    **dict.fromkeys(("username", "password", "tokenFile"), f"has neither a token nor a certificate in it. {_TOKEN}"),
    **dict.fromkeys(("as", "as-groups", "as-uid"), f"acts as another user. {_TOKEN}"),
    **dict.fromkeys(("certificate-authority", "client-certificate", "client-key"), f"names a file. {_FLATTEN}"),
    "insecure-skip-tls-verify": "does not verify its server. Give certificate-authority-data instead.",
    "proxy-url": "goes through a proxy. Give an address that the servers reach directly.",
}


def access(content: bytes, context: str = "") -> Json:
    """The cluster and the user of one context. No message quotes the file, which holds a key."""
    if len(content) > LARGEST_FILE:
        raise FleetError(f"The kubeconfig is larger than 1 MiB. {_FLATTEN}")
    try:
        (config,) = documents.load(content, "The kubeconfig")
        contexts = [entry["name"] for entry in config["contexts"]]
        context = context.strip() or config.get("current-context") or (contexts[0] if len(contexts) == 1 else "")
        if context not in contexts:
            found = f"has no context {context[:80]!r}" if context else "has no current context"
            raise FleetError(f"The kubeconfig {found}. Name one of: {', '.join(contexts[:20])}.")
        chosen = _named(config, "context", context)
        return checked({part: _named(config, part, chosen[part]) for part in _KEPT})
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FleetError("That is not a complete kubeconfig. Check it with `kubectl version`.") from None


def checked(parts: Mapping[str, Any]) -> Json:
    for key, problem in _REFUSED.items():
        if any(parts[part].get(key) not in (None, "", False, "false", []) for part in _KEPT):
            raise FleetError(f"The kubeconfig cannot be used: with `{key}`, it {problem}")
    kept = {part: {key: parts[part][key].strip() for key in _KEPT[part] if parts[part].get(key)} for part in _KEPT}
    server = urlsplit(kept["cluster"]["server"])
    if server.scheme != "https" or not server.hostname or "@" in server.netloc or server.port == 0:
        raise FleetError("The kubeconfig's server is not a plain https:// address. Correct it.")
    if not kept["user"]:
        raise FleetError(f"The kubeconfig has neither a token nor a certificate in it. {_TOKEN}")
    if not all(text.isascii() for part in kept.values() for text in part.values()):
        raise FleetError("The kubeconfig's address or credential has a character outside ASCII. Copy it again.")
    if sum(len(text) for part in kept.values() for text in part.values()) > LARGEST_ACCESS:
        raise FleetError("The kubeconfig's certificates take more than 24 KiB. Keep only this cluster's authority.")
    return kept


def connect(name: str, parts: Json, timeout: float) -> KubeClient:
    config = with_one_context(name, parts["cluster"], parts["user"])
    return KubeClient(Path(name), timeout, config, transport=StdlibTransport)  # That one can run no program.


def _named(config: Json, kind: str, name: str) -> Any:
    (found,) = (entry[kind] for entry in config[f"{kind}s"] if entry["name"] == name)
    return found
