"""The settings of single sign-on: the OpenID provider, and what its groups are given. The hub can only read them."""

from __future__ import annotations

import base64
import http.client
import json
import ssl
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field, fields
from datetime import timedelta
from typing import Any, TypedDict
from urllib.parse import urlsplit

from ...base.errors import Denied, FleetError
from ...base.values import BadSetting, as_choice, as_text, as_url, as_words
from ...kube.client import KubeClient
from ...nodes.access import credentials
from ...nodes.names import NAMESPACE
from ..policy import Object, rule
from ..pools.pool import checked_name
from ..principal import MEMBER, USER_ROLES
from .tls import SECRETS

NAME, _KEY, FORMAT = "gpufleet-sso", "sso.json", 1
HUB_RULES = [rule("", ["secrets"], ["get"], [NAME])]
CALLBACK = "/sso/callback"
SECONDS = 10
_LONGEST = timedelta(days=30)
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")


class Group(TypedDict):
    role: str
    pools: list[str]


@dataclass(frozen=True, kw_only=True)
class Provider:
    issuer: str
    client_id: str
    client_secret: str = field(default="", repr=False)
    groups: dict[str, Group]
    title: str = "single sign-on"
    scopes: str = "openid profile email"
    groups_claim: str = "groups"
    name_claim: str = "preferred_username"
    lifetime: str = "24h"
    ca_certificate: str = ""

    @property
    def metadata_url(self) -> str:
        return f"{self.issuer.rstrip('/')}/.well-known/openid-configuration"

    @property
    def life(self) -> timedelta:
        return credentials.lifetime(self.lifetime, "sign-in", _LONGEST)

    def trust(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self.ca_certificate or None)

    def rights(self, groups: Iterable[str]) -> dict[str, Any]:
        """A user's fields: those of the groups that count, the highest of their roles, and all their pools."""
        known = {name: self.groups[name] for name in sorted(groups) if name in self.groups}
        role = min((each["role"] for each in known.values()), key=USER_ROLES.index, default=MEMBER)
        pools = sorted({pool for each in known.values() for pool in each["pools"]})
        return {"groups": list(known), "role": role, "pools": pools}

    def check_metadata(self, metadata: object) -> None:
        found = metadata if isinstance(metadata, dict) else {}
        if found.get("issuer") != self.issuer:
            raise FleetError(
                f"The provider calls itself {str(found.get('issuer'))[:200]!r}. Give exactly that as issuer."
            )
        used = [*(found.get(name) for name in _ENDPOINTS), found.get("userinfo_endpoint", self.issuer)]
        if not all(isinstance(url, str) and url.startswith("https://") for url in used):
            raise FleetError(
                f"{self.metadata_url} lacks an endpoint, or names one without TLS. Mend that at the provider."
            )

    def to_object(self) -> Object:
        data = {_KEY: base64.b64encode(json.dumps({"version": FORMAT, **asdict(self)}).encode()).decode()}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": NAME, "namespace": NAMESPACE}, "data": data}


def read(api: KubeClient) -> Provider | None:
    if not (found := api.get(SECRETS, NAME)):
        return None
    try:
        stored = json.loads(base64.b64decode(found["data"][_KEY]))
        if stored.pop("version") == FORMAT:
            return Provider(**stored)
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    fix = "Upgrade gpufleet here, or delete it and set single sign-on again."
    raise Denied(409, "newer_format", f"The Secret {NAME} is damaged, or from a later release. {fix}")


def checked(given: object) -> Provider:
    """From what an operator wrote."""
    values = _mapping(given, "The settings of single sign-on", [each.name for each in fields(Provider)])
    groups = {
        as_text(name, "A group's name"): each for name, each in _mapping(values.pop("groups", {}), "groups").items()
    }
    authority = str(values.pop("ca_certificate", "")).strip()
    texts = {name: text for name, value in values.items() if (text := _text(value, name))}
    for name in ("issuer", "client_id"):
        if name not in texts:
            raise BadSetting(name, "is missing", "Copy it from the provider's page for this client.")
    if not as_url(texts["issuer"], "issuer").startswith("https://"):
        raise BadSetting(
            "issuer", "is not an https:// address", "Give one such as https://login.example.org/realms/lab."
        )
    if not groups:
        raise BadSetting("groups", "is empty, so nobody could sign in", "Write such as `students: {pools: [course]}`.")
    texts["scopes"] = " ".join(dict.fromkeys(["openid", *texts.get("scopes", Provider.scopes).split()]))
    made = Provider(
        **texts, ca_certificate=authority, groups={name: _group(name, each) for name, each in groups.items()}
    )
    credentials.lifetime(made.lifetime, "sign-in", _LONGEST)
    try:
        made.trust()
    except (ssl.SSLError, TypeError):
        raise BadSetting("ca_certificate", "holds no certificate", "Give its text, from -----BEGIN on.") from None
    return made


def probe(provider: Provider) -> None:
    """As the hub will: with no proxy, and following no redirect."""
    url = urlsplit(provider.metadata_url)
    try:
        with closing(http.client.HTTPSConnection(url.netloc, timeout=SECONDS, context=provider.trust())) as connection:
            connection.request("GET", url.path)
            answer = connection.getresponse()
            if answer.status != 200:
                raise ValueError(f"it answers {answer.status}")
            metadata = json.loads(answer.read(2**20))
    except (OSError, ValueError, http.client.HTTPException) as error:
        fix = "Check issuer, and for a private certificate authority give ca_certificate."
        raise FleetError(f"{provider.metadata_url} cannot be read: {error}. Nothing was changed. {fix}") from None
    provider.check_metadata(metadata)


def _text(value: object, name: str) -> str:
    if name == "client_secret" and not isinstance(value, str):  # The usual message would repeat it.
        raise BadSetting(name, "was not read as text", "Put the value in quotes.")
    return " ".join(as_words(value, name)) if name == "scopes" else as_text(value, name)


def _group(name: str, given: object) -> Group:
    values = _mapping(given or {}, f"The group {name}", ["role", "pools"])
    role = as_choice(values.get("role", MEMBER), f"The role of {name}", USER_ROLES)
    return Group(role=role, pools=sorted(set(map(checked_name, as_words(values.get("pools"), f"The pools of {name}")))))


def _mapping(given: object, what: str, keys: list[str] | None = None) -> dict[Any, Any]:
    if not isinstance(given, Mapping):
        raise BadSetting(what, "must be a mapping", "Write each entry as `key: value`.")
    if keys is None:
        return dict(given)
    given = {str(key).strip().lower().replace("-", "_"): value for key, value in given.items()}
    for key in given.keys() - keys:
        raise BadSetting(what, f"cannot have {str(key)[:40]!r}", f"Use {', '.join(keys)}.")
    return {key: value for key, value in given.items() if value is not None}
