"""A server's side of a backup."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

from ...components.k3s.cluster import describe_cluster, server_record
from ...components.k3s.snapshot import Snapshots
from ...components.k3s.tokens import server_token
from ...components.tunnel.endpoint import public_keys
from ...engine.plan import Plan
from . import archive, envelope, library


def plan_saving(plan: Plan, options: Mapping[str, Any], encrypt: Callable[[bytes], bytes]) -> None:
    """The file goes to `staged`, and to whoever owns that folder: the login that fetches it."""
    host = plan.host
    snapshots, recorded, cluster = Snapshots(host, "backup"), server_record(host), describe_cluster(host)
    description = archive.Description(
        created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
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
        with library.at_hand(plan, options["library"]):
            sealed = encrypt(pack())
        target = host.path(options["staged"])
        with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            envelope.write(file, envelope.Envelope(description, sealed, options["recipients"], options["key_file"]))
            os.fchown(file.fileno(), target.parent.stat().st_uid, -1)

    plan.result["backup"] = description._asdict()
    plan.add("save and encrypt the cluster's state, the server token and the hub's keys", save)
