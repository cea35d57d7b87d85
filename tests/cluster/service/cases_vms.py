"""VMs. No worker runs here, so each stays in the queue."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.record import Vm
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import vms

from lab import made_up
from lab.plane_hub import OPERATOR
from tests.unit.cluster.vms.conftest import KEY

from .parity import case


@case(
    vms.create,
    vms.listing,
    vms.read,
    vms.extend,
    vms.stop,
    vms.start,
    vms.console_login,
    vms.delete,
    varying=("host_key",),
)
def a_vm_is_queued_extended_stopped_started_and_deleted(session, hub, name):
    api = hub.store.api
    hub.register(name)
    made_up.create(api, made_up.with_modes(made_up.node(name, cards=[{}]), ["nvidia?"]))
    pools.put(Context(api, OPERATOR), name, {made_up.GPU: 1})
    member = session.bearing(users.add(Context(api, OPERATOR), name, "member", [name])["key"])
    options = {"ssh_keys": [KEY]}
    assert [vms.create(member, name, "one", options, 2)["changed"] for _ in range(2)] == [True, False]
    with pytest.raises(Denied, match="has another VM called one"):
        vms.create(member, name, "one", options, 2, "echo")
    assert vms.extend(member, name, "one", "30m")["vm"]["rental_seconds"] == 9000
    assert [vms.stop(member, name, "one")["changed"] for _ in range(2)] == [True, False]
    assert [vms.start(member, name, "one", 1.5)["changed"] for _ in range(2)] == [True, False]
    assert vms.listing(member) == [vms.read(member, name, "one")]
    assert len(vms.console_login(member, name, "one")["password"]) == 19
    vms.delete(member, name, "one")
    api.delete(Vm.collection(name), "one", {"propagationPolicy": "Background"})
    api.delete(NODES, name)
