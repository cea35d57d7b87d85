"""The releases of k3s, KubeVirt and the standalone Python, laid out as their projects publish them."""

from ...module_utils.base.errors import FleetError
from ...module_utils.cluster.kubevirt import release
from ...module_utils.cluster.kubevirt.settings import Settings, numbers
from ...module_utils.host.components.k3s.downloads import binary_asset, images_asset
from ...module_utils.host.components.runtime.interpreter import STANDALONE_RELEASE, standalone_asset
from ...module_utils.host.engine.download import read_sums, shown
from .folder import Folder, Report, Source
from .request import Request

# The operator derives these from its own image's name, so its manifest does not list them.
_KUBEVIRT_PARTS = ("operator", "api", "controller", "handler", "launcher", "exportproxy", "exportserver")
# From 1.9 on it also runs virt-template, which has versions of its own.
_TEMPLATE_VERSIONS = {"v1.9.0": "v0.2.2", "v1.9.1": "v0.2.3"}


def gather_k3s(folder: Folder, request: Request, report: Report) -> None:
    source, version = request.k3s, request.k3s_version
    archives = []
    for architecture in request.architectures:
        binary = binary_asset(architecture)
        sums = f"{version}/sha256sum-{architecture}.txt"
        listing = source.read(sums)
        digests, archive = read_sums(listing), images_asset(architecture)
        digest = request.k3s_sha256 or _listed(digests, binary, source, sums)
        folder.fetch(f"k3s/{version}/{binary}", source, f"{version}/{binary}", digest)
        archives.append(archive in digests)
        if archive in digests:
            folder.fetch(f"k3s/{version}/{archive}", source, f"{version}/{archive}", digests[archive])
        folder.write(f"k3s/{sums}", listing)
    report.variables.update(gpufleet_k3s_mirror=f"{request.url}/k3s", k3s_airgap_images=all(archives))
    images = source.find(f"{version}/k3s-images.txt")
    if images is not None:
        folder.write(f"k3s/{version}/k3s-images.txt", images)
    if not all(archives):
        report.images.update((images or b"").decode(errors="replace").split())
        advice = "They are among the images to mirror." if images else "It has no list of them either."
        report.notes.append(f"The source has no archive of the images of k3s {version}. {advice}")


def gather_python(folder: Folder, request: Request, report: Report) -> None:
    source = Source(request.runtime.python_mirror, "runtime_python_mirror", request.proxy)
    report.variables["runtime_python_mirror"] = f"{request.url}/python"
    machines = sorted({system.distribution.machine for system in request.systems if not system.python})
    if not machines:
        return
    sums = f"{STANDALONE_RELEASE}/SHA256SUMS"
    listing = source.read(sums)
    for asset in map(standalone_asset, machines):
        digest = request.runtime.python_sha256 or _listed(read_sums(listing), asset, source, sums)
        folder.fetch(f"python/{STANDALONE_RELEASE}/{asset}", source, f"{STANDALONE_RELEASE}/{asset}", digest)
    folder.write(f"python/{sums}", listing)


def gather_kubevirt(folder: Folder, request: Request, settings: Settings, report: Report) -> None:
    version, asset = settings.version, f"{settings.version}/{release.ASSET}"
    folder.fetch(f"kubevirt/{asset}", Source(settings.mirror, "kubevirt_mirror", request.proxy), asset, settings.sha256)
    report.variables["kubevirt_mirror"] = f"{request.url}/kubevirt"
    report.images.update(f"{release.UPSTREAM_REGISTRY}/virt-{part}:{version}" for part in _KUBEVIRT_PARTS)
    templates = [f"{release.UPSTREAM_REGISTRY}/virt-template-{part}" for part in ("apiserver", "controller")]
    if version in _TEMPLATE_VERSIONS:
        report.images.update(f"{name}:{_TEMPLATE_VERSIONS[version]}" for name in templates)
    elif numbers(version) >= (1, 9):
        report.notes.append(f"KubeVirt {version} also needs {' and '.join(templates)}. Its release notes give the tag.")


def _listed(digests: dict[str, str], asset: str, source: Source, sums: str) -> str:
    if asset not in digests:
        raise FleetError(f"{shown(source.address(sums))} lists no digest for {asset}. Check {source.setting}.")
    return digests[asset]
