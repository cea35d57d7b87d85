"""A real API server, scheduler, hub and worker. A stand-in for kubelet runs the jobs as processes."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import retrying
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import record
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES, collection
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import job_runs, jobs

from gpufleet.cli.common.access import LOGIN_FORMAT
from gpufleet.client import Client
from lab import process_kubelet
from lab.control_plane import ControlPlane
from lab.plane_hub import OPERATOR, PlaneHub
from lab.process_kubelet import IMAGE, ProcessKubelet
from lab.system import LabError, wait_until

GPU, PATIENCE = "nvidia.com/gpu", 180
_numbers = itertools.count()


def eventually(condition):
    found = []
    wait_until(lambda: found.append(condition()) or found[-1], PATIENCE, "the jobs to get there")
    return found[-1]


class Member:
    GROUP = "job"

    def __init__(self, site, name, pool, role="member"):
        self.site, self.name, self.pool = site, name, pool
        self.key = users.add(site.ctx, name, role, [pool])["key"]
        pin = site.hub.store.settings().pin
        self.session = Client(HubClient([site.hub.address], pin, self.key, PATIENCE))
        self.config = site.plane.folder / f"{name}-config"
        (self.config / "gpufleet").mkdir(parents=True)
        login = {"version": LOGIN_FORMAT, "user": name, "addresses": [site.hub.address], "pin": pin, "key": self.key}
        (self.config / "gpufleet/login.json").touch(0o600)
        (self.config / "gpufleet/login.json").write_text(json.dumps(login))

    def start(self, *words, folder=None, **variables):
        variables |= {"XDG_CONFIG_HOME": str(self.config), "HOME": str(self.config), "PATH": os.environ["PATH"]}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # Tests that run in the background inherit that Ctrl-C is ignored.
        argv = ["env", "--default-signal=INT", sys.executable, "-m", "gpufleet", self.GROUP, *words]
        return subprocess.Popen(argv, cwd=folder or self.config, env=variables, text=True, **pipes)

    def command(self, *words, input="", **more):
        with self.start(*words, **more) as process:
            said = process.communicate(input, PATIENCE)
        return subprocess.CompletedProcess(words, process.returncode, *said)

    def submit(self, command, folder=None, secrets=None, **options):
        options = {"image": IMAGE, "command": command, **options}
        return job_runs.run(self.session, self.pool, f"job{next(_numbers)}", options, folder, secrets or {})["job"]

    def now(self, job):
        return jobs.read(self.session, job["pool"], job["name"])

    def once(self, job, condition):
        """The job as it then is."""

        def holds():
            found = self.now(job)
            assert condition(found) or found["state"] not in record.FINISHED, (found, self.log(job))
            return condition(found) and found

        return eventually(holds)

    def running(self, job):
        return self.once(job, lambda now: now["state"] == "running")

    def ended(self, job):
        return self.once(job, lambda now: now["state"] in record.FINISHED)

    def log(self, job):
        return b"".join(output for output, _ in job_runs.follow(self.session, job, wait=False)).decode()

    def says(self, job, text):
        try:
            eventually(lambda: text in self.log(job))
        except LabError:
            pytest.fail(f"{text!r} is not in the log of {self.now(job)}")
        return self.now(job)

    def cancel(self, job):
        return self.ended(jobs.cancel(self.session, job["pool"], job["name"])["job"])


class Site:
    """Two nodes of two cards. Ada and Ben are in `alpha`, whose quota is two cards, and Cy is in `beta`."""

    def __init__(self, plane, hub, kubelet, stack):
        self.plane, self.hub, self.kubelet, self.stack = plane, hub, kubelet, stack
        self.api, self.ctx = hub.store.api, Context(hub.store.api, OPERATOR)
        self.workers = {}
        self.start_worker("first")
        for name in ("gpu-a", "gpu-b"):
            self.add_node(name)
        for pool in ("alpha", "beta"):
            pools.put(self.ctx, pool, {GPU: 2})
        self.ada, self.ben, self.cy = (
            Member(self, *each) for each in (("ada", "alpha"), ("ben", "alpha"), ("cy", "beta"))
        )

    def start_worker(self, name):
        argv = [sys.executable, "-m", "gpufleet.worker", f"--kubeconfig={self.plane.kubeconfig}", f"--name={name}"]
        with (self.plane.folder / f"worker-{name}.log").open("ab") as log:
            self.workers[name] = self.stack.enter_context(subprocess.Popen(argv, stdout=log, stderr=log))
        self.stack.callback(self.workers[name].kill)

    def add_node(self, name):
        self.hub.register(name)
        blank = {"name": "NVIDIA A100-SXM4-40GB", "memory_mib": 40960, "resource": GPU, "state": "free", "reason": ""}
        places = [{"index": at, "address": f"0000:0{at + 1}:00.0", "uuid": f"GPU-{name}-{at}"} for at in range(2)]
        cards = json.dumps({"version": 1, "cards": [{**blank, **place, "pods": []} for place in places]})
        amounts = {"cpu": "16", "memory": "64Gi", "ephemeral-storage": "500Gi", "pods": "100", GPU: "2"}
        status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
        metadata = {"name": name, "annotations": {"gpufleet.io/cards": cards}}
        self.api.create(
            {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status | self.kubelet.address}
        )
        self.cordon(name, False)

    def cordon(self, node, on=True):
        retrying(lambda: self.api.patch(f"{NODES}/{node}", {"spec": {"taints": None, "unschedulable": on}}))

    def pods(self, pool="alpha"):
        return self.api.by_name(collection("v1", "Pod", pool))

    def evict(self, job, grace=30):
        self.api.evict(job["pool"], job["attempts"][-1]["pod"], {"gracePeriodSeconds": grace})

    def clear(self):
        for node in ("gpu-a", "gpu-b"):
            self.kubelet.link(node, up=True)
            self.cordon(node, False)
        for job in jobs.listing(self.ctx):
            if job["state"] not in record.FINISHED:
                self.api.delete(record.jobs(job["pool"]), job["name"])
        for pool in ("alpha", "beta"):
            for pod in self.pods(pool):
                try:
                    self.api.delete(collection("v1", "Pod", pool), pod, {"gracePeriodSeconds": 0})
                except ApiError:
                    continue


@pytest.fixture(scope="package")
def shared_site(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("the lab's cache, which holds Kubernetes, needs root")
    with ExitStack() as stack:
        plane = ControlPlane(tmp_path_factory.mktemp("plane"), scheduler=True, options=process_kubelet.OPTIONS)
        stack.enter_context(plane)
        yield Site(plane, stack.enter_context(PlaneHub(plane)), stack.enter_context(ProcessKubelet(plane)), stack)


@pytest.fixture
def site(shared_site):
    yield shared_site
    shared_site.clear()


@pytest.fixture
def ada(site):
    return site.ada
