"""Role `hub`'s part in the data: its Secret, and seeing that a bucket works."""

from __future__ import annotations

from ...base.errors import FleetError
from ...kube.client import KubeClient
from ...nodes.access.hub_settings import Settings
from ..policy import Object
from . import servers, settings

_SECONDS = 90


class Provision:
    def __init__(self, api: KubeClient) -> None:
        self._found = self._wanted = settings.read(api)

    def want(self, asked: Settings) -> Object:
        self._wanted = settings.wanted(self._found, asked.port, asked.bucket, asked.allow_bucket_change)
        return self._wanted.to_object()

    def try_bucket(self) -> None:
        """Before the hubs are told of it."""
        if self._wanted and self._wanted.bucket and self._wanted.bucket != (self._found and self._found.bucket):
            from . import bucket

            try:
                bucket.probe(bucket.connect(self._wanted.bucket), "gpufleet")
            except bucket.Unavailable as error:
                raise FleetError(
                    f"The bucket {self._wanted.bucket['bucket']} cannot be used ({error.reason}). Nothing was changed. "
                    "Check the hub_s3 variables, that it exists, and that its key may list, read, write and delete."
                ) from None

    def ask_hub(self, port: int, pin: str) -> None:
        """The service has another environment than this process."""
        if self._wanted and self._wanted.bucket:
            try:
                servers.client([f"127.0.0.1:{port}"], pin, self._wanted.key, _SECONDS).request("GET", "/data/bucket")
            except FleetError:
                found = f"This server's hub cannot use the bucket {self._wanted.bucket['bucket']}."
                raise FleetError(f"{found} See `journalctl -u gpufleet-hub`.") from None
