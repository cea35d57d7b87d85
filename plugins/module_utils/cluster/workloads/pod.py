"""The pod of one attempt. It has nothing that a tenant's own pod could not have, but for a borrower's priority."""

from __future__ import annotations

from ...kube.client import Json
from ...kube.objects import labels_of
from ...nodes.names import GROUP
from ..policy import Object
from ..queue.demand import BORROWED_CLASS, Start
from ..reservations.reservation import LABEL as RESERVATION_LABEL
from ..usage.attribution import LABEL as USER_LABEL
from . import scripts
from .options import RUN_FOLDER, SHARED_MEMORY, WORKSPACE
from .record import KIND, Job

JOB_LABEL, ATTEMPT_LABEL = f"{GROUP}/job", f"{GROUP}/attempt"
CONTAINER = "job"
GRACE_SECONDS = 60
_SILENT_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def name(job: Job, number: int) -> str:
    """The name is the lock: of two workers that start one attempt, only one creates its pod."""
    return f"{job.name.replace('.', '-')}-{job.uid[:5]}-{number}"


def owner(pod: Json) -> str:
    """The UID of its job, if it is an attempt's."""
    owners = pod["metadata"].get("ownerReferences", ()) if JOB_LABEL in labels_of(pod) else ()
    return next((each["uid"] for each in owners if each["kind"] == KIND), "")


def wanted(job: Job, start: Start) -> Object:
    options, number = job.options, job.next_number
    labels = {JOB_LABEL: job.name, ATTEMPT_LABEL: str(number)}
    labels |= {USER_LABEL: job.spec.get("user"), RESERVATION_LABEL: options.reservation}
    # Without a size, shared memory may take what the pod's memory limit allows.
    volumes: dict[str, Object] = {
        WORKSPACE: {"name": "workspace", "emptyDir": {}},
        RUN_FOLDER: {"name": "run", "emptyDir": {}},
        SHARED_MEMORY: {"name": "shm", "emptyDir": {"medium": "Memory"}},
    }
    mounts: list[Object] = [{"name": each["name"], "mountPath": path} for path, each in volumes.items()]
    claims = list(dict.fromkeys(each.claim for each in options.volumes))
    mounts += [
        {"name": f"claim-{claims.index(each.claim)}", "mountPath": each.path, "readOnly": not each.writable}
        for each in options.volumes
    ]
    claimed = [{"name": f"claim-{at}", "persistentVolumeClaim": {"claimName": each}} for at, each in enumerate(claims)]
    command = ("/bin/sh", "-c", scripts.IDLE, "idle", str(options.idle)) if options.idle else options.command
    container = {
        "name": CONTAINER,
        "image": options.image,
        "command": [literal(each) for each in ("/bin/sh", "-c", scripts.FIRST_PROCESS, "gpufleet", *command)],
        "workingDir": WORKSPACE,
        "env": _variables(job),
        "resources": _resources(job),
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": [*volumes.values(), *claimed],
        "affinity": {"nodeAffinity": _placement(start)},
        # The worker decides when a silent node has lost the job. Kubernetes would after five minutes.
        "tolerations": tolerating_silence(options.patience + 300),
        **({"imagePullSecrets": [{"name": options.pull_secret}]} if options.pull_secret else {}),
        **({"priorityClassName": BORROWED_CLASS} if start.borrowed else {}),
    }
    metadata = {
        "name": name(job, number),
        "namespace": job.pool,
        "labels": {key: value for key, value in labels.items() if value},
        "ownerReferences": [job.as_owner],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def tolerating_silence(seconds: int) -> list[Object]:
    return [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
        for key in _SILENT_TAINTS
    ]


def on_node(node: str) -> Object:
    """A term of a node affinity."""
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}


def _variables(job: Job) -> list[Object]:
    plain = {
        "PYTHONUNBUFFERED": "1",
        **job.options.env,
        "GPUFLEET_RUN": RUN_FOLDER,
        "GPUFLEET_JOB": job.name,
        "GPUFLEET_ATTEMPT": str(job.next_number),
        "GPUFLEET_CHECKPOINT": f"{WORKSPACE}/{job.options.checkpoint}",
        **({"GPUFLEET_INDEX": str(job.spec["index"])} if "index" in job.spec else {}),
    }
    return [
        *({"name": key, "value": literal(value)} for key, value in plain.items()),
        *(
            {"name": key, "valueFrom": {"secretKeyRef": {"name": job.spec["secret"], "key": key}}}
            for key in job.options.secrets
        ),
    ]


def _resources(job: Job) -> Object:
    """The pool's admission adds what is not asked for, in proportion to the cards."""
    options = job.options
    amounts = {options.resource: (options.gpu, ""), "cpu": (options.cpu, "m"), "memory": (options.memory, "Mi")}
    return {"limits": {key: f"{number}{unit}" for key, (number, unit) in amounts.items() if number}}


def _placement(start: Start) -> Object:
    allowed = [on_node(node) for node in dict.fromkeys((start.node, *start.others))]
    return {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": allowed},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on_node(start.node)}],
    }


def literal(text: str) -> str:
    """Kubelet would replace $(NAME) with a variable, and $$ with $."""
    return text.replace("$", "$$")
