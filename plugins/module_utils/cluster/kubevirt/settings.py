"""The kubevirt role's settings, checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...base.errors import Refused
from ...base.values import BadSetting, Checker, as_bool, as_choice, as_count, as_sha256, as_text, as_url
from ...kube.client import Json

# Of kubevirt-operator.yaml. KubeVirt publishes no sums beside a release, so any other version needs kubevirt_sha256.
DIGESTS = {"v1.9.0": "f11307caafc3c23ffedf9887d8beb5a4419e2694da242fa68f63d1ec820de2e0"}
LONGEST_WAIT = 24 * 3600
_VERSION = r"v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})"
_RESERVED = {
    ("imageTag",): "Set kubevirt_version.",
    ("imageRegistry",): "Set kubevirt_registry.",
    ("uninstallStrategy",): "Leave it out: any other value lets a removal delete every VM.",
    ("configuration", "permittedHostDevices", "pciHostDevices"): "Add your entries with kubectl; they are kept.",
}


@dataclass(frozen=True)
class Settings:
    state: str
    version: str
    mirror: str
    sha256: str
    registry: str
    spec: Json
    timeout: int
    allow_upgrade: bool = True
    wait: str = "auto"


def read(values: Mapping[str, Any]) -> Settings:
    check = Checker()
    state = check.take("", as_choice, values["state"], "kubevirt_state", ("present", "absent"))
    version = check.take("", _as_version, values["version"])
    settings = Settings(
        state=state,
        version=version,
        mirror=check.take("", as_url, values["mirror"], "kubevirt_mirror"),
        sha256=check.take("", _digest, values["sha256"], version if state == "present" else ""),
        registry=check.take("", _as_registry, values["registry"]),
        spec=check.take({}, _as_spec, values["spec"]),
        timeout=check.take(0, as_count, values["timeout"], "kubevirt_timeout", 1, LONGEST_WAIT),
        allow_upgrade=check.take(False, as_bool, values.get("allow_upgrade", True), "kubevirt_allow_upgrade"),
        wait=values.get("wait", "auto"),
    )
    if check.problems:
        raise Refused(check.problems)
    return settings


def first_changes(settings: Settings) -> list[str]:
    """What a cluster without KubeVirt gets, which check mode can say before there is a cluster."""
    return [f"install KubeVirt's operator {settings.version}", "create the KubeVirt resource"]


def numbers(version: str) -> tuple[int, ...]:
    """Empty for what is no release's version."""
    found = re.fullmatch(_VERSION, version)
    return tuple(map(int, found.groups())) if found else ()


def _as_version(value: object) -> str:
    text = as_text(value, "kubevirt_version").lower()
    if not numbers(text):
        raise BadSetting("kubevirt_version", f"is {text!r}", f"Name a release in full, such as {max(DIGESTS)}.")
    return "v" + ".".join(map(str, numbers(text)))


def _digest(value: object, version: str) -> str:
    digest = as_sha256(value, "kubevirt_sha256") or DIGESTS.get(version, "")
    if version and not digest:
        fix = "Download that release's kubevirt-operator.yaml, review it, and give what `sha256sum` prints for it."
        raise BadSetting("kubevirt_sha256", f"is empty, and gpufleet knows no digest for KubeVirt {version}", fix)
    return digest


def _as_registry(value: object) -> str:
    text = as_text(value, "kubevirt_registry").rstrip("/")
    if text and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*(:\d{1,5})?(/[a-z0-9][a-z0-9._-]*)*", text):
        fix = "Give a host and a path, with no scheme or login, such as registry.example.org/kubevirt."
        raise BadSetting("kubevirt_registry", "is not the start of an image's name", fix)
    return text


def _as_spec(value: object) -> Json:
    spec = {} if value in (None, "") else value
    if not isinstance(spec, dict):
        raise BadSetting("kubevirt_spec", "is not a mapping", "Give the fields that go under the resource's `spec`.")
    for keys, fix in _RESERVED.items():
        part: Any = spec
        for key in keys:
            part = part.get(key) if isinstance(part, dict) else None
        if part is not None:
            raise BadSetting("kubevirt_spec", f"sets {'.'.join(keys)}", fix)
    return spec
