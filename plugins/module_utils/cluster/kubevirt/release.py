"""A release's operator manifest, and the record of the one that the cluster has."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from ...base import safe_yaml
from ...base.errors import FleetError
from ...kube.client import Json
from ...kube.objects import annotations_of
from ...nodes.kubevirt_names import NAMESPACE, OPERATOR
from .settings import Settings

ASSET = "kubevirt-operator.yaml"
UPSTREAM_REGISTRY = "quay.io/kubevirt"
# On the namespace, which is made first and removed last.
RECORD = "gpufleet.io/kubevirt"
FORMAT = 1
# Given an address, the setting that it comes from, and the digest that the content must have.
Download = Callable[[str, str, str], bytes]


@dataclass(frozen=True)
class Record:
    """`sha256` is empty until every object is stored. An object is its apiVersion, kind, namespace and name."""

    release: str
    sha256: str = ""
    registry: str = ""
    image: str = ""
    made_namespace: bool = True
    objects: list[list[str]] = field(default_factory=list)

    def to_text(self) -> str:
        return json.dumps({"version": FORMAT, **asdict(self)}, sort_keys=True)


def recorded(namespace: Json | None) -> Record | None:
    text = annotations_of(namespace).get(RECORD)
    if text is None:
        return None
    where = f"The annotation {RECORD} of the namespace {NAMESPACE}"
    try:
        data = json.loads(text)
        if data["version"] > FORMAT:
            raise FleetError(f"{where} was written by a newer gpufleet (format {data['version']}). Use that release.")
        texts = {key: str(data[key]) for key in ("release", "sha256", "registry", "image")}
        objects = [[str(api), str(kind), str(space), str(name)] for api, kind, space, name in data["objects"]]
        return Record(**texts, made_namespace=data["made_namespace"] is True, objects=objects)
    except (KeyError, TypeError, ValueError):
        raise FleetError(f"{where} is damaged. It lists what gpufleet installed: restore it from a backup.") from None


def reference(found: Json) -> list[str]:
    return [found["apiVersion"], found["kind"], found["metadata"].get("namespace", ""), found["metadata"]["name"]]


@dataclass(frozen=True)
class Release:
    namespace: Json
    objects: list[Json]
    image: str


def fetch(settings: Settings, download: Download) -> Release:
    asset = f"{settings.version}/{ASSET}"
    try:
        content = download(f"{settings.mirror}/{asset}", "kubevirt_mirror", settings.sha256)
    except FleetError as error:
        raise FleetError(f"{error} To do without virtual machines, set gpufleet_kubevirt: false.") from None
    try:
        objects = [each for each in safe_yaml.load_all(content, ASSET) if each]
        by_name = {(kind, name): each for each in objects for _, kind, _, name in [reference(each)]}
        namespace, operator = by_name["Namespace", NAMESPACE], by_name["Deployment", OPERATOR]
        for container in operator["spec"]["template"]["spec"]["containers"]:
            _move_images(container, settings.registry or UPSTREAM_REGISTRY)
        image = operator_image(operator)
    except (FleetError, AttributeError, LookupError, TypeError):
        raise FleetError(f"The mirror's {asset} is not KubeVirt's operator manifest. Check kubevirt_mirror.") from None
    if not image.endswith(f":{settings.version}"):
        fix = "Check kubevirt_version and kubevirt_mirror."
        raise FleetError(f"The mirror's {asset} installs {image}, which is not {settings.version}. {fix}")
    return Release(namespace, [each for each in objects if each is not namespace], image)


def operator_image(deployment: Json) -> str:
    """The name from which the operator derives the registry and the version of all other images."""
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    variables = {entry["name"]: entry.get("value") for entry in container.get("env") or []}
    return str(variables.get("VIRT_OPERATOR_IMAGE") or container["image"])


def _move_images(container: dict[str, Any], registry: str) -> None:
    for holder, key in [(container, "image"), *((entry, "value") for entry in container.get("env") or [])]:
        if holder.get(key, "").startswith(f"{UPSTREAM_REGISTRY}/"):
            holder[key] = registry + holder[key].removeprefix(UPSTREAM_REGISTRY)
