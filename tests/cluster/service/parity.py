"""A case runs twice, with a name of its own each time: its changes go through the hub, then through a kubeconfig."""

import json
import re
from dataclasses import replace

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import authenticators
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import KEY, parse_key, parse_token
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
from pydantic import TypeAdapter

from gpufleet.client import Client
from gpufleet.hub.routes.use_cases import answer_model

CASES = {}
# What no two answers share: secrets, ids and times, and the name by which each way knows its caller.
_VARYING_TEXT = re.compile(r"gf[a-z]1_\S+|K10\S+|\b[0-9a-f]{10}\b|\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)")
_VARYING_FIELDS = ("time", "by")


def case(*use_cases, varying=()):
    """Marks `function(session, hub, name)` as the case of these use cases. `hub` is the lab's PlaneHub.

    What it makes must be called `name`, or start so. `varying` names further fields that may differ.
    """

    def mark(function):
        CASES[function.__name__] = (function, use_cases, (*_VARYING_FIELDS, *varying))
        return function

    return mark


class Comparing:
    """A Session. It reads both ways and compares at once. It changes by one way, and keeps the answers in `changes`."""

    def __init__(self, client, context, direct, name, varying):
        self._ways, self.direct, self._name, self._varying = (client, context), direct, name, varying
        self.called, self.changes = set(), []

    def bearing(self, token):
        """The same, for a machine that has this registration token, or a user who has this access key."""
        client, context = self._ways
        if token.startswith(KEY):
            principal = authenticators.by_access_key(context.store, parse_key(token))
        else:
            principal = authenticators.by_token(context.store, parse_token(token))
        ways = Client(HubClient(client.hub.addresses, client.hub.pin, token)), replace(context, principal=principal)
        machine = Comparing(*ways, self.direct, self._name, self._varying)
        machine.called, machine.changes = self.called, self.changes
        return machine

    def call(self, use_case, arguments):
        self.called.add(use_case)
        answer = _attempt(self._ways[self.direct], use_case, arguments)
        if use_case.method == "GET":
            assert self._plain(answer) == self._plain(_attempt(self._ways[not self.direct], use_case, arguments))
        else:
            self.changes.append((use_case.function.__name__, self._plain(answer)))
        if isinstance(answer, FleetError):
            raise answer
        return answer

    def _plain(self, value):
        match value:
            case FleetError():
                return {"refused": self._plain(str(value))}
            case dict():
                return {self._plain(key): key in self._varying or self._plain(each) for key, each in value.items()}
            case list() | tuple():
                return [self._plain(each) for each in value]
            case str():
                return _VARYING_TEXT.sub("*", value).replace(self._name, "NAME")
        return value


def _attempt(session, use_case, arguments):
    try:
        answer = session.call(use_case, arguments)
    except FleetError as error:
        assert not isinstance(error, Denied) or error.status < 500, error
        return error
    if use_case.path:
        model, text = TypeAdapter(answer_model(use_case)), json.dumps(answer)
        described = model.dump_python(model.validate_json(text, strict=True), mode="json")
        assert described == json.loads(text), "The answer has fields that its model lacks."
    return answer
