"""The hub service as a process beside a ControlPlane, with the rights that role `hub` gives it and no more."""

import copy
import http.client
import json
import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import roster
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.setup.install import Setup
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError, Conflict
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import SERVER_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users

from lab.control_plane import START_SECONDS, ControlPlane
from lab.system import LabError, wait_until

OPERATOR = Principal("admin", "(lab)")


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self) -> Any:
        return json.loads(self.text)


class PlaneHub:
    """It puts the hub's objects in the cluster. From then on, admission refuses a Node that is not registered."""

    def __init__(self, plane: ControlPlane) -> None:
        self._log = plane.folder / "hub.log"
        self.name, self.host, self.data = "", "127.0.0.1", plane.folder / "hub-data"
        self.port = plane._reserve_port()
        self.address = f"127.0.0.1:{self.port}"
        self.store = Store(KubeClient(plane.kubeconfig))
        setup = Setup(self.store, OPERATOR)
        cluster = {"url": plane.url, "version": "v1.34.3+k3s1", "ca_hash": "0" * 64}
        setup.want(Settings(True, self.port, [self.address], "", "", False, 15, {}, START_SECONDS), cluster, {})
        setup.apply(START_SECONDS)
        self.kubeconfig = plane.folder / "hub.kubeconfig"
        self.kubeconfig.write_text(setup.kubeconfig())
        self.admin_key = self.add_user("admin", "admin")
        assert setup.identity
        self.authority = plane.folder / "hub-ca.crt"
        self.authority.write_text(setup.identity.ca_certificate)
        self._tls = ssl.create_default_context(cafile=self.authority)

    def on_server(self, number: int) -> Self:
        """A hub that has yet to be started, for a further Node with a server's label, at 127.0.0.NUMBER."""
        other, name = copy.copy(self), f"server{number}"
        other.name, other.host, other.address = name, f"127.0.0.{number}", f"127.0.0.{number}:{self.port}"
        other.data, other._log = self.data.with_name(f"{name}-data"), self._log.with_name(f"{name}.log")
        other._tls = ssl.create_default_context(cafile=self.authority)
        other._tls.check_hostname = False
        self.register(name)
        metadata = {"name": name, "labels": {SERVER_LABEL: "true"}}
        status = {"addresses": [{"type": "InternalIP", "address": other.host}]}
        self.store.api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
        return other

    def __enter__(self) -> Self:
        argv = [sys.executable, "-m", "gpufleet.hub", f"--kubeconfig={self.kubeconfig}", f"--port={self.port}"]
        argv += [f"--address={self.host}", f"--data={self.data}", f"--name={self.name}"]
        self.data.mkdir(exist_ok=True)
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            wait_until(self._answers, START_SECONDS, f"the hub to answer (see {self._log})")
        except BaseException:
            self.__exit__(None, None, None)
            raise
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.process.kill()
        self.process.wait()

    def add_user(self, name: str, role: str) -> str:
        """Returns their access key."""
        return users.add(Context(self.store.api, OPERATOR), name, role)["key"]

    def register(self, *names: str, owner: str = "admin") -> None:
        """Returns once admission lets Nodes of these names be created."""

        def admitted() -> bool:
            try:
                self.store.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": names[-1]}}, True)
            except ApiError as error:
                return isinstance(error, Conflict)
            return True

        for name in names:
            self.store.save(Registration(name=name, owner=owner))
        roster.synchronise(self.store)
        wait_until(admitted, START_SECONDS, "admission to see the roster")

    def connection(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self.address, context=self._tls, timeout=START_SECONDS)

    def get(self, path: str, key: str = "") -> Answer:
        """As the admin, unless another key is given."""
        return self._ask("GET", path, None, key or self.admin_key)

    def post(self, path: str, body: object) -> Answer:
        return self._ask("POST", path, json.dumps(body), self.admin_key)

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def peak_megabytes(self) -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / 1e6

    def _ask(self, method: str, path: str, body: str | None, key: str) -> Answer:
        with closing(self.connection()) as connection:
            connection.request(
                method, path, body, {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
            )
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())

    def _answers(self) -> bool:
        if self.process.poll() is not None:
            raise LabError(f"The hub exited {self.process.returncode}:\n{self.log()[-2000:]}")
        try:
            return self.get("/healthz").status == 200
        except OSError:
            return False
