"""The GPU Operator's chart, as a Helm repository of its own, and the images that its default values name."""

import io
import tarfile
from collections.abc import Mapping
from typing import Any
from urllib.parse import urljoin

import yaml

from ...module_utils.base import safe_yaml
from ...module_utils.base.errors import FleetError
from ...module_utils.cluster.gpu_operator.chart import NAME
from ...module_utils.host.engine import download
from .folder import Folder, Report, Source
from .request import Request

# What runs on a node for containers. gpufleet brings the driver and the toolkit itself.
_PARTS = ("operator", "validator", "devicePlugin", "gfd", "dcgmExporter", "migManager")
_DISCOVERY = "charts/node-feature-discovery"


def gather_chart(folder: Folder, request: Request, source: Source, report: Report) -> None:
    version = request.chart_version
    name = f"{NAME}-{version}.tgz"
    try:
        entries = safe_yaml.load(source.read("index.yaml"), "index.yaml", safe_yaml.AS_TEXT)["entries"][NAME]
        entry = next((each for each in entries if each["version"].removeprefix("v") == version[1:]), None)
        if not entry:
            raise FleetError(f"{download.shown(source.url)} has no {NAME} {version}. Check gpu_operator_version.")
        if folder.holds(f"helm/{name}", entry["digest"]):
            content = folder.path(f"helm/{name}").read_bytes()
        else:
            url = urljoin(f"{source.url}/", entry["urls"][0])
            if not url.startswith(("http://", "https://", f"{source.url}/")):
                raise LookupError
            content = download.fetch(url, source.setting, entry["digest"], source.proxy)
        report.images.update(images(content))
        own = {key: entry[key] for key in ("apiVersion", "name", "version", "digest")} | {"urls": [name]}
    except (safe_yaml.BadYaml, tarfile.TarError, AttributeError, LookupError, TypeError):
        raise FleetError(f"{download.shown(source.url)} has no usable {NAME} chart. Check {source.setting}.") from None
    folder.write(f"helm/{name}", content)
    folder.write("helm/index.yaml", yaml.safe_dump({"apiVersion": "v1", "entries": {NAME: [own]}}).encode())
    report.variables["gpu_operator_repository"] = f"{request.url}/helm"


def images(chart: bytes) -> set[str]:
    with tarfile.open(fileobj=io.BytesIO(chart)) as archive:

        def read(name: str) -> Mapping[str, Any]:
            file = archive.extractfile(f"{NAME}/{name}")
            document: Mapping[str, Any] = safe_yaml.load(file.read() if file else b"", name, safe_yaml.AS_TEXT)
            return document

        values, own = read("values.yaml"), read("Chart.yaml")["appVersion"]
        found = {
            f"{part['repository']}/{part['image']}:{part.get('version') or own}"
            for part in map(values.get, _PARTS)
            if part
        }
        image = {**read(f"{_DISCOVERY}/values.yaml")["image"], **values["node-feature-discovery"].get("image", {})}
        return {*found, f"{image['repository']}:{image.get('tag') or read(f'{_DISCOVERY}/Chart.yaml')['appVersion']}"}
