"""What one caller can do with nodes. The command line and the hub's routes both go through `Direct`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypedDict

from ...base.errors import FleetError
from ...kube.client import KubeClient
from ...nodes import drain, holds, status
from ...nodes.drain import Work
from ...nodes.status import Status

NODE_USER = "system:node:"


class Outcome(TypedDict):
    changed: bool
    holder: str
    node: Status


class NotYourHold(FleetError):
    def __init__(self, holder: str) -> None:
        super().__init__(f"Only an admin may lift the {holder} hold. Nothing was changed.")


class Nodes(Protocol):
    def status(self, name: str) -> Status: ...
    def all(self) -> list[Status]: ...
    def pause(self, name: str, reason: str, dry_run: bool) -> Outcome: ...
    def resume(self, name: str, holder: str | None, dry_run: bool) -> Outcome: ...
    def evict(self, name: str, stop_vms: bool = False) -> list[Work]: ...


class Direct:
    """Acts on the Kubernetes API for `caller`, a holder and a name. Without one, for the credential's own user.

    `log` is given each change as an action, the node's name, and details by keyword.
    """

    def __init__(self, api: KubeClient, caller: tuple[str, str] | None = None, *, log: Callable[..., None]) -> None:
        self._api = api
        self._log = log
        self._caller = caller

    def status(self, name: str) -> Status:
        return status.of_node(self._api, name)

    def all(self) -> list[Status]:
        return status.of_all(self._api)

    def pause(self, name: str, reason: str, dry_run: bool) -> Outcome:
        holder, by = self._who()
        change = holds.place(self._api, name, holder, by, reason, check_mode=dry_run)
        if change.changed and not dry_run:
            self._log("hold.place", name, holder=holder, reason=reason)
        return Outcome(changed=change.changed, holder=holder, node=self.status(name))

    def resume(self, name: str, holder: str | None, dry_run: bool) -> Outcome:
        own, _ = self._who()
        holder = holder or own
        holds.check_holder(holder)
        if own not in (holder, holds.ADMIN):
            raise NotYourHold(holder)
        change = holds.lift(self._api, name, holder, check_mode=dry_run)
        if change.changed and not dry_run:
            self._log("hold.lift", name, holder=holder)
        return Outcome(changed=change.changed, holder=holder, node=self.status(name))

    def evict(self, name: str, stop_vms: bool = False) -> list[Work]:
        return drain.evict(self._api, name, self._who()[0], self._log, stop_vms=stop_vms)

    def _who(self) -> tuple[str, str]:
        """A node's credential speaks for its owner. Any other that may change Nodes is an admin's."""
        if self._caller is None:
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
            answer = self._api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
            user = answer["status"]["userInfo"]["username"]
            self._caller = (holds.OWNER, "") if user.startswith(NODE_USER) else (holds.ADMIN, user)
        return self._caller
