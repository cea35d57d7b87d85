"""Pods that try their neighbours, and the networks around their nodes."""

import json

from lab import pods
from lab.system import wait_until

PATIENCE = 120
THREADS, MEMORY_MIB = 2048, 256
# A plain file makes the host seem to have few PIDs, so that a few hundred processes pass a pod's default limit.
FEW_THREADS = f"""
mountpoint -q /proc/sys/kernel/threads-max && exit
echo {THREADS} >/run/threads-max; mount --bind /run/threads-max /proc/sys/kernel/threads-max
"""
# A namespace inside each host stands for its private network, and for the internet behind that.
LAN, INTERNET, HIGH_PORT = "192.168.250.2", "203.0.113.9", 30080
# The server also has an address that its Node does not show.
SECOND_ADDRESS = "198.51.100.1"
SURROUNDINGS = f"""
set -e; test ! -e /run/netns/outside || exit 0
ip netns add outside; ip link add home type veth peer eth0 netns outside
ip address add 192.168.250.1/24 dev home; ip link set home up; ip route add 202.0.0.0/7 via {LAN}
ip -n outside address add {LAN}/24 dev eth0; ip -n outside address add {INTERNET} dev eth0
ip -n outside link set eth0 up
systemd-run --quiet --unit outside -pNetworkNamespacePath=/run/netns/outside busybox httpd -f -h /srv
systemd-run --quiet --unit high-port busybox httpd -f -p {HIGH_PORT} -h /srv
"""


def dialling(targets, seconds=3):
    """Shell text that prints each address and port that takes a connection."""
    tries = (f"(nc -w {seconds} {address} {port} -e true && echo {address} {port}) &" for address, port in targets)
    return f"{' '.join(tries)} wait"


def answers(printed):
    return {(address, int(port)) for address, port in map(str.split, printed.splitlines())}


def eventually(condition):
    wait_until(condition, PATIENCE, "the change to take effect")


class Tenants:
    def __init__(self, cluster):
        self.cluster, self.lab = cluster, cluster.lab
        self.server, self.lent = (self.lab.host(name).address for name in cluster.hosts)
        self.pods = {}

    def start(self, namespace, name, node, gpus=0):
        """The first thing that a pod does is to dial the server's sshd and the internet."""
        first = dialling([(self.server, 22), (INTERNET, 80)], 60)
        spec = pods.spec(f"({first}) >/tmp/first; exec httpd -f -p 8080 -h /tmp -r {name}", gpus, node)
        container = spec["containers"][0]
        container["resources"]["limits"] |= {"memory": f"{MEMORY_MIB}Mi", "cpu": "1"}
        container["resources"]["requests"] = {"cpu": "10m"}
        container["readinessProbe"] = {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 60}
        metadata = {"namespace": namespace, "name": name, "labels": {"test": "isolation"}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self.cluster.kubectl("replace", "--force", "-f", "-", input=json.dumps(pod))

    def await_all(self):
        ours = ("pods", "--all-namespaces", "-l", "test=isolation")
        self.cluster.kubectl("wait", "--for=condition=Ready", *ours, f"--timeout={PATIENCE}s")
        listed = json.loads(self.cluster.kubectl("get", *ours, "-ojson").stdout)["items"]
        self.pods = {pod["metadata"]["name"]: pod for pod in listed}

    def web(self, name):
        return self.pods[name]["status"]["podIP"], 8080

    def run(self, name, script, check=True):
        namespace = self.pods[name]["metadata"]["namespace"]
        return self.cluster.kubectl("exec", "-n", namespace, name, "--", "sh", "-c", script, check=check, timeout=120)

    def on_node(self, name, script):
        """Runs on the pod's node, where $pid is the pod's first process."""
        found = f"pid=$(pgrep -o -f '^httpd .* -r {name}$')"
        return self.lab.run(self.pods[name]["spec"]["nodeName"], f"{found}; {script}").stdout

    def reached(self, name, targets):
        return answers(self.run(name, dialling(targets)).stdout)

    def pinged(self, name, addresses):
        """With the node's ping, since busybox's needs a capability that a pool's pod lacks."""
        tries = (f"(nsenter -t $pid -n busybox ping -c1 -W3 {each} >/dev/null && echo {each}) &" for each in addresses)
        return set(self.on_node(name, f"{' '.join(tries)} wait").split())
