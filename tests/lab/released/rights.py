"""Finding the credentials on a machine, and asking the API server what each may do."""

import base64
import json
import re
import subprocess
from collections import defaultdict
from contextlib import contextmanager

import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient

from lab.system import wait_until

AGENT = "/var/lib/rancher/k3s/agent"
# Private keys, JSON web tokens, k3s' tokens and gpufleet's own. Programs and images hold such text too, as examples.
SEARCH = (
    r"grep -rlIE -D skip --exclude-dir=containerd -e '-----BEGIN [A-Z ]*PRIVATE KEY' -e 'eyJ[A-Za-z0-9_-]+\.eyJ'"
    r" -e 'K10[0-9a-f]{64}::' -e 'gf[a-z][0-9]_[0-9a-z_]{20}' -e 'client-key-data' -e 'AGE-SECRET-KEY'"
    " /etc /root /home /run/gpufleet* /var/lib/gpufleet* /var/lib/rancher /var/lib/kubelet /var/log; true"
)


@contextmanager
def watching_pods(fleet, node, folder):
    """Yields a function that gives each pod that has been bound to the node meanwhile, however briefly."""
    path = folder / "pods"
    watch = f"/api/v1/pods?watch=true&resourceVersion=0&fieldSelector=spec.nodeName={node}"
    with path.open("w") as file:
        process = subprocess.Popen([*fleet.lab.kubectl_command(fleet.hub), "get", "--raw", watch], stdout=file)

    def seen():
        found = (json.loads(line)["object"] for line in path.read_text().split("\n")[:-1])
        return list({pod["metadata"]["uid"]: pod for pod in found}.values())

    try:
        wait_until(seen, 60, "the watch to start")
        yield seen
        assert process.poll() is None
    finally:
        process.terminate()
        process.wait()


@contextmanager
def auditing(fleet):
    """On the lab's network, since it dials the server."""
    fleet.lab.kubectl_command(fleet.hub)
    with fleet.lab.bridge.entered():
        yield Auditor(fleet.lab.host(fleet.hub).folder / "kubeconfig")


class Auditor:
    def __init__(self, kubeconfig):
        self._path, self._config = kubeconfig, yaml.safe_load(kubeconfig.read_text())
        self.admin = KubeClient(kubeconfig, 60)
        self._namespaces = [each["metadata"]["name"] for each in self._items("/api/v1/namespaces")]

    def with_certificate(self, certificate, key):
        parts = {"client-certificate-data": certificate, "client-key-data": key}
        return self._acting({name: base64.b64encode(text.encode()).decode() for name, text in parts.items()})

    def with_account(self, namespace, name):
        answer = self.admin.request("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", {})
        return self._acting({"token": answer["status"]["token"]})

    def name(self, api):
        answer = api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return answer["status"]["userInfo"]["username"].removeprefix("system:").removeprefix("serviceaccount:")

    def rights(self, api):
        """Each as a verb and a thing. What holds in every namespace names none."""
        everywhere = self._granted(api, "no-such-namespace")
        found = set(everywhere)
        for namespace in self._namespaces:
            found |= {(verb, f"{thing} in {namespace}") for verb, thing in self._granted(api, namespace) - everywhere}
        return found | self._readable_secrets(api)

    def _granted(self, api, namespace):
        review = {"spec": {"namespace": namespace}}
        status = api.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", review)["status"]
        urls = {
            (v, url) for rule in status["nonResourceRules"] for v in rule["verbs"] for url in rule["nonResourceURLs"]
        }
        return urls | {
            (verb, " ".join(filter(None, [f"{resource}.{group}".rstrip("."), name])))
            for rule in status["resourceRules"]
            for verb in rule["verbs"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [""])
        }

    def _readable_secrets(self, api):
        """A kubelet's rights follow its pods, and no listing of rules shows them."""
        found = set()
        for secret in self._items("/api/v1/secrets"):
            place = {key: secret["metadata"][key] for key in ("namespace", "name")}
            review = {"spec": {"resourceAttributes": {"verb": "get", "resource": "secrets", **place}}}
            if api.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)["status"][
                "allowed"
            ]:
                found.add(("get", f"secrets {place['name']} in {place['namespace']}"))
        return found

    def _items(self, path):
        return self.admin.request("GET", path)["items"]

    def _acting(self, user):
        return KubeClient(self._path, 60, {**self._config, "users": [{**self._config["users"][0], "user": user}]})


def secret_files(fleet, host):
    """With what differs between pods and runs left out of the names."""
    paths = fleet.lab.run(host, SEARCH).stdout.split()
    volume = r"^/var/lib/kubelet/pods/[^/]+/volumes/[^/]+/(kube-api-access|[^/]+).*"
    return {re.sub(volume, r"a pod's \1", path) for path in paths}


def as_table(found):
    """For a failure's message, in the form of the file."""
    table = {}
    for name, rights in found.items():
        verbs, table[name] = defaultdict(set), {}
        for verb, thing in rights:
            verbs[thing].add(verb)
        for thing in sorted(verbs):
            table[name].setdefault(" ".join(sorted(verbs[thing])), []).append(thing)
    return yaml.safe_dump(table, default_flow_style=None, width=110)


def read_table(path):
    table = {}
    for name, entry in yaml.safe_load(path.read_text()).items():
        table[name] = {
            (verb, thing) for verbs, things in (entry or {}).items() for verb in verbs.split() for thing in things
        }
    return table
