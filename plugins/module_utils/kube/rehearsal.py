"""A client that only pretends to write, so that check mode runs the very code of the real run."""

from __future__ import annotations

import re
from copy import deepcopy
from typing import Any

from . import diffs
from .client import Json, KubeClient
from .errors import ApiRefused, Conflict, NotFound
from .paths import NAMESPACES, member

_IN_NAMESPACE = re.compile(r"/namespaces/[^/]+(?=/)")


class Rehearsal(KubeClient):
    """Reads show the cluster as the writes so far would have left it.

    No controller answers them, so nothing must wait for one. A listing with a selector shows no new object.
    """

    def __init__(self, api: KubeClient) -> None:
        self._api, self.manager = api, api.manager
        self._now: dict[str, Json | None] = {}
        self._before: dict[str, Json | None] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    def take_diffs(self) -> list[diffs.Diff]:
        """Of the writes since the last call."""
        before, self._before = self._before, {}
        return [diff for path, found in before.items() for diff in diffs.of_object(found, self._now[path])]

    def request(self, method: str, path: str, body: Any = None, content_type: str = "") -> Any:
        place, _, query = path.partition("?")
        if "dryRun=All" in query:
            return self._api.request(method, path, body, content_type)
        if method == "GET":
            return self._read(place, query)
        place = member(place, body["metadata"]["name"]) if method == "POST" else place.removesuffix("/status")
        found, is_apply = self.get(place), "apply-patch" in content_type
        if method == "POST" and found:
            raise Conflict(409, {"message": f"{place} already exists"})
        if not found and method != "POST" and not is_apply:
            raise _not_found(place)
        after = None if method == "DELETE" else deepcopy(body)
        if method == "PATCH":
            answer = self._ask(path, body, content_type) if found and place not in self._now else None
            # Applying a spec anew drops the fields that it no longer has.
            kept = {**(found or {}), "spec": None} if is_apply and "spec" in body else found
            after = answer or _merged(kept, body)
        if after:
            after["metadata"] = {"uid": "", "resourceVersion": "", **after["metadata"]}
        self._before.setdefault(place, found)
        self._now[place] = after
        return deepcopy(after or found)

    def _ask(self, path: str, body: Json, content_type: str) -> Any:
        """The API server knows best what a patch comes to. Its refusal counts unless it has missed a write."""
        try:
            return self._api.request("PATCH", f"{path}{'&' if '?' in path else '?'}dryRun=All", body, content_type)
        except ApiRefused:
            if not self._now:
                raise
        return None

    def _read(self, place: str, query: str) -> Any:
        if self._is_gone(place):
            raise _not_found(place)
        if place in self._now:
            return deepcopy(self._now[place])
        answer = self._api.request("GET", f"{place}?{query}" if query else place)
        if "items" not in answer or not self._now:
            return answer
        listed = {_path_in(place, each): each for each in answer["items"] or ()}
        for path, found in self._now.items():
            is_new = place in (parent := path.rpartition("/")[0], _IN_NAMESPACE.sub("", parent)) and not query
            if found and (path in listed or is_new):
                listed[path] = deepcopy(found)
        return {**answer, "items": [each for path, each in listed.items() if not self._is_gone(path)]}

    def _is_gone(self, path: str) -> bool:
        """What a namespace holds goes with it, though it can still be listed."""
        within = _IN_NAMESPACE.search(path)
        is_object = within and "/" in path[within.end() + 1 :]
        paths = [path, f"{NAMESPACES}/{within[0].rpartition('/')[2]}"] if within and is_object else [path]
        return any(each in self._now and self._now[each] is None for each in paths)


def _path_in(listing: str, found: Json) -> str:
    group, _, plural = _IN_NAMESPACE.sub("", listing).rpartition("/")
    namespace = found["metadata"].get("namespace")
    return member(f"{group}/namespaces/{namespace}/{plural}" if namespace else listing, found["metadata"]["name"])


def _merged(found: Any, patch: Any) -> Any:
    """As a JSON merge patch."""
    if not isinstance(patch, dict):
        return deepcopy(patch)
    kept = found if isinstance(found, dict) else {}
    merged = {**kept, **{key: _merged(kept.get(key), value) for key, value in patch.items()}}
    return {key: value for key, value in merged.items() if value is not None}


def _not_found(path: str) -> NotFound:
    return NotFound(404, {"message": f"{path} not found"})
