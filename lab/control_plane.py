"""Real etcd, API server, controllers and scheduler on this machine's loopback, with no host and no kubelet.

It starts in seconds, so it serves whatever concerns cluster objects alone: admission, quotas, schemas and scheduling.
"""

import base64
import json
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from lab import kubernetes
from lab.control import CommandFailed
from lab.guest.k3s.kube import Client
from lab.guest.k3s.pki import SERVER, Authority, Identity, ensure_key
from lab.system import LabError, wait_until

START_SECONDS = 180
API, CONTROLLERS, SCHEDULER = "kube-apiserver", "kube-controller-manager", "kube-scheduler"
# Without the node lifecycle controller, a Node that no kubelet serves stays as it was written.
USUAL_CONTROLLERS = ("namespace", "serviceaccount", "serviceaccount-token", "resourcequota", "garbagecollector")


class ControlPlane:
    """Keeps its files in `folder`. `options` has further flags for each program, by its name."""

    def __init__(
        self,
        folder: Path,
        *,
        controllers: Sequence[str] = USUAL_CONTROLLERS,
        scheduler: bool = False,
        options: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        self.folder, self._programs = folder, kubernetes.ensure()
        self._controllers, self._scheduler, self._options = controllers, scheduler, options or {}
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._ports = ExitStack()
        self._port, etcd_port, peer_port = (self._reserve_port() for _ in range(3))
        self.url = f"https://127.0.0.1:{self._port}"
        self.etcd_url, self._peer_url = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
        self._authority = Authority(folder / "ca", "lab")
        self._authority.ensure(folder / "serving", Identity(API, usages=SERVER, hosts=frozenset({"127.0.0.1"})))
        ensure_key(folder / "service.key")
        self.kubeconfig = self.kubeconfig_for("system:admin", "system:masters")

    def __enter__(self) -> Self:
        try:
            self._start_etcd()
            self.start_api()
            self._start_clients()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        for program in reversed(list(self._running)):
            self._kill(program)
        self._ports.close()

    def kubeconfig_for(self, user: str, *groups: str) -> Path:
        """Such as a kubelet's, with `system:node:NAME` and `system:nodes`."""
        stem = self.folder / "users" / "+".join([user, *groups]).replace(".", "_")
        self._authority.ensure(stem, Identity(user, groups))
        cluster = {"server": self.url, "certificate-authority-data": _encoded(self._authority.path)}
        certificate, key = (_encoded(stem.with_suffix(suffix)) for suffix in (".crt", ".key"))
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "default", "cluster": cluster}],
            "users": [{"name": "default", "user": {"client-certificate-data": certificate, "client-key-data": key}}],
            "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
            "current-context": "default",
        }
        stem.with_suffix(".kubeconfig").write_text(json.dumps(config))
        return stem.with_suffix(".kubeconfig")

    def client(self, user: str, *groups: str) -> Client:
        """The kind that the stand-ins use."""
        return Client(self._port, self._authority.path, self.kubeconfig_for(user, *groups).with_suffix(""))

    def kubectl_command(self, kubeconfig: Path | None = None) -> list[str]:
        settings = [f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl'}"]
        return [str(self._programs / "kubectl"), *settings]

    def kubectl(
        self, *args: str, input: str | None = None, check: bool = True, kubeconfig: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        argv = [*self.kubectl_command(kubeconfig), *args]
        done = subprocess.run(argv, input=input or "", capture_output=True, text=True, timeout=600, env={})
        if check and done.returncode:
            raise CommandFailed(done.returncode, " ".join(["kubectl", *args]), done.stdout, done.stderr)
        return done

    def apply(self, *objects: Mapping[str, Any]) -> None:
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "--server-side", "--force-conflicts", "--validate=strict", "-f", "-", input=listed)

    def start_api(self) -> None:
        serving, service = self.folder / "serving", self.folder / "service.key"
        self._start(
            API,
            {
                "bind-address": "127.0.0.1",
                "advertise-address": "192.0.2.1",  # It insists on one that is not the loopback's, and never dials it.
                "secure-port": self._port,
                "permit-address-sharing": "true",
                "endpoint-reconciler-type": "none",
                "etcd-servers": self.etcd_url,
                "tls-cert-file": serving.with_suffix(".crt"),
                "tls-private-key-file": serving.with_suffix(".key"),
                "client-ca-file": self._authority.path,
                "anonymous-auth": "false",
                "allow-privileged": "true",
                "authorization-mode": "Node,RBAC",
                "enable-admission-plugins": "NodeRestriction",
                "enable-bootstrap-token-auth": "true",
                "service-account-issuer": "https://kubernetes.default.svc",
                "service-account-key-file": service,
                "service-account-signing-key-file": service,
                "service-cluster-ip-range": "10.43.0.0/16",
                "feature-gates": "MutatingAdmissionPolicy=true",
                "runtime-config": "admissionregistration.k8s.io/v1beta1=true",
            },
        )
        self._await("get", "--raw", "/readyz")

    def stop_api(self) -> None:
        self._kill(API)

    def rediscover(self) -> None:
        """The controllers learn of new kinds at once, which otherwise takes them up to half a minute."""
        for program in {SCHEDULER, CONTROLLERS} & self._running.keys():
            self._kill(program)
        self._start_clients()

    def _start_etcd(self) -> None:
        urls = {"listen-client-urls": self.etcd_url, "advertise-client-urls": self.etcd_url}
        peers = {"listen-peer-urls": self._peer_url, "initial-advertise-peer-urls": self._peer_url}
        rest = {"initial-cluster": f"default={self._peer_url}", "data-dir": self.folder / "etcd"}
        self._start("etcd", {**urls, **peers, **rest, "unsafe-no-fsync": "true"})

    def _start_clients(self) -> None:
        shared = {"kubeconfig": self.kubeconfig, "secure-port": 0, "leader-elect": "false"}
        shared |= {"kube-api-qps": 1000, "kube-api-burst": 1000}
        if self._scheduler:
            self._start(SCHEDULER, shared)
        if self._controllers:
            own = {
                "controllers": ",".join(self._controllers),
                "feature-gates": "WatchListClient=false",  # The lab's etcd is too old for it.
                "root-ca-file": self._authority.path,
                "service-account-private-key-file": self.folder / "service.key",
            }
            self._start(CONTROLLERS, shared | own)
        if "serviceaccount" in self._controllers:
            self._await("get", "serviceaccount", "default")

    def _start(self, program: str, options: Mapping[str, object]) -> None:
        flags = [f"--{name}={value}" for name, value in {**options, **self._options.get(program, {})}.items()]
        with (self.folder / f"{program}.log").open("ab") as log:
            argv = [str(self._programs / program), *flags]
            self._running[program] = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={})

    def _kill(self, program: str) -> None:
        process = self._running.pop(program)
        process.kill()
        process.wait()

    def _await(self, *args: str) -> None:
        def answers() -> bool:
            for program, process in self._running.items():
                if process.poll() is not None:
                    log = (self.folder / f"{program}.log").read_text(errors="replace")
                    raise LabError(f"{program} exited {process.returncode}:\n{log[-2000:]}")
            return self.kubectl(*args, check=False).returncode == 0

        wait_until(answers, START_SECONDS, f"`kubectl {' '.join(args)}` to succeed (see {self.folder})")

    def _reserve_port(self) -> int:
        """It stays bound, without listening, so that nothing else takes it before a start or during a restart."""
        holder = self._ports.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port: int = holder.getsockname()[1]
        return port


def _encoded(file: Path) -> str:
    return base64.b64encode(file.read_bytes()).decode()
