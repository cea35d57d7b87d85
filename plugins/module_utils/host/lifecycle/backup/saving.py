"""A server's side of a backup."""

import calendar
import importlib.util
import io
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from ....base.errors import FleetError
from ....kube.errors import NotFound
from ....nodes import signs
from ...components.k3s import api
from ...components.k3s.cluster import describe_cluster, server_record
from ...components.k3s.snapshot import Snapshots
from ...components.k3s.tokens import server_token
from ...components.runtime.environment import pip_install
from ...components.runtime.settings import read_settings
from ...components.tunnel.endpoint import public_keys
from ...engine.layout import HOME, PYTHON
from ...engine.plan import Plan
from . import archive, envelope

LIBRARY = "pyrage"
_TIME = "%Y-%m-%dT%H:%M:%SZ"


def plan_saving(plan: Plan, options: Mapping[str, Any], encrypt: Callable[[bytes], bytes]) -> None:
    """The file goes to `staged`, and to whoever owns that folder: the login that fetches it."""
    host = plan.host
    snapshots, recorded, cluster = Snapshots(host, "backup"), server_record(host), describe_cluster(host)
    description = archive.Description(
        created=time.strftime(_TIME, time.gmtime()),
        k3s_version=cluster["version"],
        url=cluster["url"],
        ca_hash=cluster["ca_hash"],
        cluster_cidr=recorded["cluster_cidr"],
        service_cidr=recorded["service_cidr"],
        hub=cluster["hub"],
        tunnel=public_keys(host),
    )

    def pack() -> bytes:
        snapshot, plain = snapshots.take(), io.BytesIO()
        try:
            archive.write(plain, description, server_token(host), host.path(snapshot))
        finally:
            # Any other is left from a run that was killed.
            snapshots.remove(list(dict.fromkeys([*snapshots.names(), PurePosixPath(snapshot).name])))
        archive.read(plain.getvalue())
        return plain.getvalue()

    def save() -> None:
        with library_at_hand(plan, options["library"]):
            sealed = encrypt(pack())
        target = host.path(options["staged"])
        with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            envelope.write(file, envelope.Envelope(description, sealed, options["recipients"], options["key_file"]))
            os.fchown(file.fileno(), target.parent.stat().st_uid, -1)

    plan.result["backup"] = description._asdict()
    plan.add("save and encrypt the cluster's state, the server token and the hub's keys", save)


def plan_record(plan: Plan, created: str) -> None:
    def record() -> None:
        with suppress(NotFound):  # A cluster without a hub has nobody to tell.
            signs.record_backup(api.connect(plan.host), calendar.timegm(time.strptime(created, _TIME)))

    plan.add("record the backup's time in the cluster", record)


@contextmanager
def library_at_hand(plan: Plan, requirement: str) -> Iterator[None]:
    """The encrypting library, for a server whose runtime is older than the controller, as it is before an upgrade.

    It is fetched for this block alone, since only an upgrade changes the runtime. `requirement` has its hashes.
    """
    if importlib.util.find_spec(LIBRARY):
        yield
        return
    host = plan.host
    settings, _ = read_settings(plan.manifest.settings("runtime"))
    # Not in /tmp, from which many machines load no code.
    with tempfile.TemporaryDirectory(dir=host.path(HOME), prefix=f".{LIBRARY}-") as folder:
        inside = f"{HOME}/{Path(folder).name}"
        failure = pip_install(host, settings, PYTHON, inside, requirement.encode(), f"--target={inside}", timeout=600)
        if failure:
            raise FleetError(
                f"This server's gpufleet is too old to encrypt a backup, and pip could not fetch {LIBRARY}. Add that "
                f"to the wheelhouse or the index, or upgrade first.\n{failure}"
            )
        sys.path.append(folder)
        try:
            yield
        finally:
            sys.path.remove(folder)
