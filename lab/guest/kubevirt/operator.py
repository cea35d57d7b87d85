"""virt-operator's stand-in: it rolls the components out in the real order, and sets the status by the real rules."""

import os

from lab.guest.k3s import in_pod
from lab.guest.k3s.kube import NODES, Client, Object
from lab.guest.kubevirt import api, certificates, components, leading, rights, subresources
from lab.guest.kubevirt.components import API, CONTROLLER, EXPORT_PROXY, HANDLER, TEMPLATES
from lab.guest.kubevirt.pods import NAMESPACE, PODS, RESOURCES

FINALIZER = "kubevirt.io/foregroundDeleteKubeVirt"
DAEMON_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
STRATEGY = "kubevirt.io/install-strategy"


class Operator:
    def __init__(self, client: Client, image: str, webhook: Object | None = None) -> None:
        """`webhook` is where virt-api answers, on a control plane that runs no pods. That gets no APIService."""
        self._api, self._webhook = client, webhook
        self._registry, self._version = image.rpartition("/")[0], image.rpartition(":")[2]

    def sync(self) -> None:
        for resource in self._api.call("GET", RESOURCES)["items"]:
            if "deletionTimestamp" in resource["metadata"]:
                self._remove(resource)
            else:
                self._deploy(resource)

    def _deploy(self, resource: Object) -> None:
        finalizers = resource["metadata"].get("finalizers", [])
        if FINALIZER not in finalizers:
            self._api.call("PATCH", _path(resource), {"metadata": {"finalizers": [*finalizers, FINALIZER]}})
        status = {"phase": "Deploying", **resource.get("status", {}), "operatorVersion": self._version}
        status |= {"targetKubeVirtVersion": self._version, "targetKubeVirtRegistry": self._registry}
        observed = (status.get("observedKubeVirtVersion"), status.get("observedKubeVirtRegistry"))
        updating = observed[0] is not None and observed != (self._version, self._registry)
        if self._roll_out(resource, upgrade=observed[0] not in (None, self._version)):
            status |= {"observedKubeVirtVersion": self._version, "observedKubeVirtRegistry": self._registry}
            status |= {"phase": "Deployed", "observedGeneration": resource["metadata"]["generation"]}
            status["conditions"] = _conditions("AllComponentsReady", "All components are ready.", True, False, False)
        elif updating:
            message = f"Transitioning from previous version {observed[0]} to target version {self._version}"
            status["conditions"] = _conditions("UpdateInProgress", message, True, True, True)
        else:
            message = f"Deploying version {self._version} with registry {self._registry}"
            status["conditions"] = _conditions("DeploymentInProgress", message, False, True, False)
        if status != resource.get("status"):
            self._api.call("PATCH", f"{_path(resource)}/status", {"status": status})

    def _roll_out(self, resource: Object, upgrade: bool) -> bool:
        """An upgrade starts with the handlers, and each stage waits for the one before it."""
        marks = components.marks(self._version, self._registry, resource)
        templates = TEMPLATES if components.has_templates(resource) else ()
        strategy, laid = _path(_strategy(marks[components.IDENTIFIER])), self._strategies()
        if strategy not in laid:
            self._lay_ground(resource, marks[components.IDENTIFIER])
        listed = self._api.call("GET", PODS)["items"]
        nodes = len(self._api.call("GET", f"{NODES}?labelSelector=kubevirt.io/schedulable=true")["items"])
        last = [EXPORT_PROXY, *templates]
        for stage in ([HANDLER], [CONTROLLER], [*last, API]) if upgrade else ([API], [CONTROLLER, *last, HANDLER]):
            stored = [self._store(components.component(name, resource, marks, nodes)) for name in stage]
            if not all(self._is_ready(each, listed, marks) for each in stored):
                return False
        # What is no longer wanted goes only now, so a single handler that is not ready keeps it.
        for former in laid - {strategy}:
            self._discard([] if templates else _of_templates(resource))
            self._api.discard(former)
        return True

    def _strategies(self) -> set[str]:
        found = self._api.call("GET", f"{CONFIG_MAPS}?labelSelector={STRATEGY}")["items"]
        return {f"{CONFIG_MAPS}/{each['metadata']['name']}" for each in found}

    def _lay_ground(self, resource: Object, identifier: str) -> None:
        templates = components.has_templates(resource)
        ca = self._api.find(_path(_secret(certificates.CA))) or self._create(certificates.secret(certificates.CA))
        for name in certificates.ALL_SECRETS:
            if (templates or name not in certificates.OF_TEMPLATES) and not self._api.find(_path(_secret(name))):
                self._create(certificates.secret(name, None if name.endswith("-ca") else ca))
        service = {"service": {"namespace": NAMESPACE, "name": API}, "caBundle": ca["data"]["tls.crt"]}
        ground = [*components.groundwork(), *(rights.of_templates() if templates else [])]
        ground += [api.configuration(self._webhook or service), components.strategy_job(resource, identifier)]
        ground += [] if self._webhook else [subresources.registration(service)]
        for each in [*ground, _strategy(identifier)]:
            if not self._api.find(_path(each)):
                self._create(each)

    def _create(self, wanted: Object) -> Object:
        return self._api.call("POST", _path(wanted).rpartition("/")[0], wanted)

    def _discard(self, objects: list[Object]) -> None:
        for each in objects:
            self._api.discard(_path(each))

    def _store(self, wanted: Object) -> Object:
        found, spec = self._api.find(_path(wanted)), wanted["spec"]
        marked = found and wanted["metadata"]["annotations"].items() <= found["metadata"]["annotations"].items()
        if found and marked and found["spec"].get("replicas") == spec.get("replicas"):
            return found
        if "replicas" in spec:
            self._store_budget(components.budget(wanted))
        if not found:
            return self._create(wanted)
        template = _replacing(found["spec"]["template"], spec["template"])
        return self._api.call("PATCH", _path(wanted), wanted | {"spec": spec | {"template": template}})

    def _store_budget(self, budget: Object) -> None:
        if budget["spec"]["minAvailable"] < 1:
            self._discard([budget])
        elif self._api.find(_path(budget)):
            self._api.call("PATCH", _path(budget), budget)
        else:
            self._create(budget)

    def _is_ready(self, workload: Object, listed: list[Object], marks: dict[str, str]) -> bool:
        """A pod on a node that is off stays Running, and so holds everything up if it is outdated."""
        own = [pod for pod in listed if workload["metadata"]["name"] in pod["metadata"]["name"]]
        running = [pod for pod in own if pod["status"].get("phase") == "Running"]
        if not all(marks.items() <= pod["metadata"].get("annotations", {}).items() for pod in running):
            return False
        ready = sum(all(each["ready"] for each in pod["status"].get("containerStatuses", [])) for pod in running)
        status = workload["status"]
        if workload["kind"] == "Deployment":
            return bool(ready and status.get("readyReplicas"))
        return bool(0 < status["desiredNumberScheduled"] == status["numberReady"] <= ready)

    def _remove(self, resource: Object) -> None:
        conditions = _conditions("DeletionInProgress", "Deletion was triggered", False, False, True)
        self._api.call(
            "PATCH", f"{_path(resource)}/status", {"status": {"phase": "Deleting", "conditions": conditions}}
        )
        # With their definitions go all virtual machines.
        workloads = [components.component(name, resource, {}) for name in components.CORE]
        budgets = [components.budget(each) for each in workloads if each["kind"] == "Deployment"]
        self._discard([api.configuration({}), subresources.registration({})])
        self._discard([*workloads, *budgets, *_of_templates(resource)])
        self._discard([*map(_secret, certificates.ALL_SECRETS), *components.groundwork()])
        for strategy in self._strategies():
            self._api.discard(strategy)
        others = [name for name in resource["metadata"].get("finalizers", []) if name != FINALIZER]
        self._api.call("PATCH", _path(resource), {"metadata": {"finalizers": others}})


def _of_templates(resource: Object) -> list[Object]:
    deployments = [components.component(name, resource, {}) for name in TEMPLATES]
    return [*deployments, *rights.of_templates(), *map(_secret, certificates.OF_TEMPLATES)]


def _secret(name: str) -> Object:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": NAMESPACE}}


def _strategy(identifier: str) -> Object:
    """It says that the groundwork for these marks is laid."""
    metadata = {"name": f"kubevirt-install-strategy-{identifier}", "namespace": NAMESPACE, "labels": {STRATEGY: ""}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


def _replacing(old: Object, new: Object) -> Object:
    """A merge patch that leaves nothing of the old. The operator's account may patch a workload, and not update it."""
    patch: Object = dict.fromkeys(old)
    for key, value in new.items():
        patch[key] = _replacing(old[key], value) if isinstance(value, dict) and key in old else value
    return patch


def _conditions(reason: str, message: str, *states: bool) -> list[Object]:
    named = zip(("Available", "Progressing", "Degraded"), states, strict=True)
    return [{"type": kind, "status": str(state), "reason": reason, "message": message} for kind, state in named]


def _path(found: Object) -> str:
    version, metadata = found["apiVersion"], found["metadata"]
    space = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    plural = f"{found['kind'].lower()}s".replace("cys", "cies")
    return f"/api{'s' * ('/' in version)}/{version}{space}/{plural}/{metadata['name']}"


def main() -> None:
    client = in_pod.connect()
    operator = Operator(client, os.environ["VIRT_OPERATOR_IMAGE"])
    leading.lead(client, "virt-operator", (RESOURCES, DAEMON_SETS, DEPLOYMENTS), operator.sync)


if __name__ == "__main__":
    main()
