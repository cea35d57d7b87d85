"""What virt-handler brings to a lent machine, and how far that takes its owner. Every address is a lab host's pod."""

import shlex

from lab.guest.kubevirt import certificates
from lab.guest.kubevirt.certificates import CONSOLE_CLIENT, HANDLER_SERVER, MIGRATION_CLIENT, VSOCK_CLIENT
from lab.guest.kubevirt.console import CONSOLE, METRICS, MIGRATION
from lab.system import wait_until
from tests.slow.vms.switching import FOR_VMS, PATIENCE, SECOND, counts

HANDLERS_KEYS = (HANDLER_SERVER, MIGRATION_CLIENT, VSOCK_CLIENT)
CALL = """
import socket, ssl, sys
address, port, folder = sys.argv[1:]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
tls.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
answer = "unreachable"
try:
    plain = socket.create_connection((address, int(port)), 20)
    answer = "refused"
    answer = tls.wrap_socket(plain).recv(64).decode().strip() or answer
except OSError:
    pass
print(answer)
"""


def running(node, component, host):
    listed = node.get("pods", "-nkubevirt", f"-lkubevirt.io={component}", f"--field-selector=spec.nodeName={host}")
    return listed["items"]


def await_handler(node):
    def runs():
        return [pod["status"]["phase"] for pod in running(node, "virt-handler", node.name)] == ["Running"]

    wait_until(runs, PATIENCE, "the handler to run")


def readable_secrets(node):
    """By the kubelet's credential, which lies on the owner's disk."""
    as_kubelet = (f"--as=system:node:{node.name}", "--as-group=system:nodes")

    def reads(name):
        return not node.cluster.kubectl("get", "secret", name, "-nkubevirt", *as_kubelet, check=False).returncode

    return set(filter(reads, certificates.ALL_SECRETS))


def test_the_handler_and_its_keys_come_with_the_first_card_for_vms_and_go_with_the_last(node):
    wait_until(lambda: not running(node, "virt-handler", node.name), PATIENCE, "an earlier test's handler to leave")
    assert readable_secrets(node) == set()

    assert "does not list" not in node.switch(f"vfio --gpu {SECOND}").stdout
    assert counts(node.get("node", node.name))[1] == 1, f"the switch ended before the Node listed {FOR_VMS}"
    await_handler(node)
    assert readable_secrets(node) == set(HANDLERS_KEYS)

    node.switch("nvidia")
    wait_until(lambda: not running(node, "virt-handler", node.name), PATIENCE, "the handler to leave")
    node.await_counts(2, 0)
    assert readable_secrets(node) == set()


def test_an_owner_opens_no_console_and_can_reach_a_migration_to_another_node(node):
    node.switch(f"vfio --gpu {SECOND}")
    await_handler(node)
    (own,), (other,) = (running(node, "virt-handler", host) for host in (node.name, node.cluster.hub))
    virt_api = running(node, "virt-api", node.cluster.hub)[0]

    def call(target, port, folder):
        return ["/usr/bin/python3", "-c", CALL, target["status"]["podIP"], str(port), str(folder)]

    def from_pod(pod, target, port, key):
        command = call(target, port, certificates.MOUNTS / key)
        return node.cluster.kubectl("exec", "-nkubevirt", pod["metadata"]["name"], "--", *command).stdout.strip()

    def from_machine(target, port, key):
        folder = f"/var/lib/kubelet/pods/{own['metadata']['uid']}/volumes/kubernetes.io~secret/{key}"
        return node.run(shlex.join(call(target, port, folder))).stdout.strip()

    for target in (own, other):
        wait_until(
            lambda target=target: from_pod(virt_api, target, CONSOLE, CONSOLE_CLIENT) == "welcome",
            PATIENCE,
            "virt-api to open a console",
        )
    assert from_machine(other, METRICS, MIGRATION_CLIENT) == "welcome"
    # The owner can call from the machine's address, and from that of any pod on it.
    assert from_machine(other, CONSOLE, MIGRATION_CLIENT) == "unreachable"
    assert from_pod(own, other, CONSOLE, MIGRATION_CLIENT) == "unreachable"
    # No policy stands between a node and its own pods. There it shows that none of the keys opens a console.
    assert [from_machine(own, CONSOLE, key) for key in HANDLERS_KEYS] == ["refused"] * 3

    assert from_machine(other, MIGRATION, MIGRATION_CLIENT) == "unreachable"
    # What is left: all handlers share this key, and must reach each other to migrate VMs.
    wait_until(lambda: from_pod(own, other, MIGRATION, MIGRATION_CLIENT) == "welcome", PATIENCE, "the migration's port")
