import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.record import Vm

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHRoaXMgaXMgYSBtYWRlLXVwIGtleSBmb3IgYSB0ZXN0"


@pytest.fixture
def key():
    return KEY


@pytest.fixture
def vm_with():
    def made(status=None, options=None, **rental):
        spec = {"user": "sam", "options": {"ssh_keys": [KEY], **(options or {})}, "secret": "vm-box-0", "hostKey": KEY}
        spec |= {"submitted": 1, "rental": {"number": 1, "seconds": 7200, "asked": 1, "stop": False, **rental}}
        found = Vm.wanted("team", "box", spec)
        found["metadata"]["uid"] = "5f0c1d2e-3a4b-4c5d-8e6f-708192a3b4c5"
        return Vm({**found, "status": status})

    return made
