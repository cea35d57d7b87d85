"""Operations, with a kubeconfig or through the hub."""

import getpass
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

from ansible_collections.gpufleet.core.plugins.module_utils.base import audit
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import long_operations as ops
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations.long_operations import Operation
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient

from ..common import access
from ..common.output import say


class Operations:
    def __init__(self, kubeconfig: Path | None) -> None:
        way = access.resolve(kubeconfig)
        self._hub = way.hub
        if not way.hub:
            assert way.kubeconfig
            self._api = KubeClient(way.kubeconfig)

    def check(self, kind: str, node: str, parameters: Mapping[str, Any]) -> None:
        if self._hub:
            self._hub.request("POST", f"/nodes/{quote(node)}/{kind}?dry_run=true", parameters)
        else:
            ops.check(self._api, kind, node, parameters)

    def submit(self, kind: str, node: str, parameters: Mapping[str, Any]) -> Operation:
        if self._hub:
            return cast(Operation, self._hub.request("POST", f"/nodes/{quote(node)}/{kind}", parameters))
        by = f"admin:({os.environ.get('SUDO_USER') or getpass.getuser()})"
        begun = ops.submit(self._api, kind, node, parameters, by)
        audit.record(by, "kubeconfig", "operation.submit", begun["id"], kind=kind)
        return begun

    def listing(self, node: str | None) -> list[Operation]:
        if self._hub:
            return list(self._hub.request("GET", f"/operations?node={quote(node or '')}"))
        return ops.listing(self._api, node)

    def get(self, id_: str) -> Operation | None:
        if not self._hub:
            return ops.get(self._api, id_)
        try:
            return cast(Operation, self._hub.request("GET", f"/operations/{quote(id_, safe='')}")) if id_ else None
        except Denied as refusal:
            if refusal.code != "not_found":
                raise
        return None

    def follow(self, begun: Operation) -> Operation:
        """Its log goes to stderr."""
        try:
            return ops.follow(lambda: self.get(begun["id"]), say)
        except KeyboardInterrupt:
            again = f"gpufleet operation show {begun['id']} --follow"
            raise FleetError(f"Interrupted. The operation goes on, and `{again}` shows it.") from None
