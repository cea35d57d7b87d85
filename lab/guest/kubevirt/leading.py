"""The loop of a component of which only one pod acts."""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import NoReturn

from lab.guest.k3s.kube import ApiError, Client, Object
from lab.guest.kubevirt.pods import PODS


def leader(listed: Iterable[Object], component: str) -> Object | None:
    """Of a component's pods, the one that acts. In place of an election it is the oldest that is ready."""

    def serves(pod: Object) -> bool:
        conditions = [(each["type"], each["status"]) for each in pod["status"].get("conditions", [])]
        is_own = pod["metadata"].get("labels", {}).get("kubevirt.io") == component
        return is_own and ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]

    def age(pod: Object) -> tuple[str, str]:
        return pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]

    return min(filter(serves, listed), key=age, default=None)


def lead(client: Client, component: str, watched: Iterable[str], sync: Callable[[], bool | None]) -> NoReturn:
    """Call `sync` after each change in these collections, and a second later if it fails or returns True."""
    changed = threading.Event()

    def leads(listed: Iterable[Object]) -> bool:
        return bool((first := leader(listed, component)) and first["metadata"]["name"] == os.environ["POD_NAME"])

    next(listed for listed in client.snapshots(PODS) if leads(listed.values()))

    def watch(path: str) -> None:
        for _ in client.snapshots(path, "uid"):
            changed.set()

    for path in (PODS, *watched):
        threading.Thread(target=watch, args=(path,), daemon=True).start()
    pause = None
    while True:
        changed.wait(pause)
        changed.clear()
        try:
            pause = 1 if leads(client.call("GET", PODS)["items"]) and sync() else None
        except ApiError as error:
            print(error, file=sys.stderr, flush=True)
            pause = 1
