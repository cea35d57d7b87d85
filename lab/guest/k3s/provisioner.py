"""The stand-in for local-path-provisioner. It runs in that Deployment's pod, with that account."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import yaml

from . import in_pod, kube, local_path, log, objects, processes
from .kube import Object

_VOLUMES = "/api/v1/persistentvolumes"
_SYSTEM = f"/api/v1/namespaces/{objects.NAMESPACE}"
_CHOSEN_NODE = "volume.kubernetes.io/selected-node"
_HELPER_SECONDS = 120
_RETRY_SECONDS = 15


def needs_volume(claim: Object) -> bool:
    marks = claim["metadata"].get("annotations", {})
    is_ours = marks.get("volume.kubernetes.io/storage-provisioner") == local_path.NAME
    return is_ours and _CHOSEN_NODE in marks and not claim["spec"].get("volumeName")


def is_spent(volume: Object) -> bool:
    """One that someone deletes by hand is not, and so its folder stays."""
    about = volume["metadata"]
    is_ours = about.get("annotations", {}).get(local_path.MADE_BY) == local_path.NAME
    state = (volume["status"].get("phase"), volume["spec"]["persistentVolumeReclaimPolicy"])
    return is_ours and state == ("Released", "Delete") and "deletionTimestamp" not in about


class Provisioner:
    def __init__(self, api: kube.Client) -> None:
        self._api = api
        settings = api.call("GET", f"{_SYSTEM}/configmaps/{local_path.SETTINGS}")
        self._template = yaml.safe_load(settings["data"]["helperPod.yaml"])

    def provision(self, claim: Object) -> None:
        node = self._api.call("GET", f"{kube.NODES}/{claim['metadata']['annotations'][_CHOSEN_NODE]}")
        kind = self._api.call("GET", f"/apis/storage.k8s.io/v1/storageclasses/{claim['spec']['storageClassName']}")
        folders = {each["node"]: each["paths"] for each in json.loads(local_path.CONFIG.read_text())["nodePathMap"]}
        name = node["metadata"]["name"]
        volume = local_path.volume_for(claim, kind, node, (folders.get(name) or folders[local_path.ANY_NODE])[0])
        if not self._api.find(f"{_VOLUMES}/{volume['metadata']['name']}"):
            self._run_helper("create", volume, name)
            self._api.call("POST", _VOLUMES, volume)

    def delete(self, volume: Object) -> None:
        node = local_path.node_of(volume)
        if self._api.find(f"{kube.NODES}/{node}"):
            self._run_helper("delete", volume, node)
        self._api.discard(f"{_VOLUMES}/{volume['metadata']['name']}")

    def follow(self, plural: str, is_due: Callable[[Object], bool], act: Callable[[Object], None]) -> None:
        """Each object that is due gets a thread, which tries until it no longer is."""
        busy: set[str] = set()

        def settle(path: str) -> None:
            while True:
                try:
                    if (present := self._api.find(path)) and is_due(present):
                        act(present)
                    break
                except (kube.ApiError, TimeoutError, ValueError) as error:
                    log.error(f"Failed to sync {path}: {error}")
                    time.sleep(_RETRY_SECONDS)
            busy.discard(path)

        for found in self._api.snapshots(f"/api/v1/{plural}", key="uid"):
            for about in (each["metadata"] for each in found.values() if is_due(each)):
                home = f"namespaces/{about['namespace']}/" if "namespace" in about else ""
                if (path := f"/api/v1/{home}{plural}/{about['name']}") not in busy:
                    busy.add(path)
                    threading.Thread(target=settle, args=(path,), daemon=True).start()

    def _run_helper(self, action: str, volume: Object, node: str) -> None:
        pod = local_path.helper_pod(action, volume, node, self._template)
        path = f"{_SYSTEM}/pods/{pod['metadata']['name']}"
        log.info(f"Creating the helper pod {pod['metadata']['name']} on {node}")
        try:
            self._api.call("POST", f"{_SYSTEM}/pods", pod)
        except kube.ApiError as error:
            if error.status != 409:
                raise
        try:
            for _ in range(_HELPER_SECONDS):
                if self._api.call("GET", path)["status"]["phase"] == "Succeeded":
                    return
                time.sleep(1)
            raise TimeoutError(f"create process timeout after {_HELPER_SECONDS} seconds")
        finally:
            with suppress(kube.ApiError):
                self._api.discard(path)


def main() -> None:
    api = in_pod.connect()
    processes.wait_until(lambda: api.answers(_VOLUMES), 1)
    provisioner = Provisioner(api)
    processes.background(lambda: provisioner.follow("persistentvolumeclaims", needs_volume, provisioner.provision))
    provisioner.follow("persistentvolumes", is_spent, provisioner.delete)


if __name__ == "__main__":
    main()
