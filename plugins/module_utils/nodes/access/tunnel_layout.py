"""The tunnel's files, users and units."""

DEFAULT_PORT = 2222
# The nodes' ports on a server's loopback interface: below Kubernetes' NodePorts and the kernel's ephemeral ports.
PORTS = range(22000, 30000)
# At this other loopback address, a node's port leads to its guardian's metrics.
METRICS_ADDRESS = "127.0.0.2"

# On a server.
SSHD_USER = "gpufleet-sshd"
SSHD_UNIT = "gpufleet-sshd.service"
KEEPER_UNIT = "gpufleet-tunnel-keeper.service"
ENDPOINT_DIR = "/etc/gpufleet/sshd"
ENDPOINT_CONFIG = f"{ENDPOINT_DIR}/sshd_config"
ENDPOINT_HOST_KEY = f"{ENDPOINT_DIR}/host_key"
ADMIN_KEY = f"{ENDPOINT_DIR}/admin_key"
# A folder of its own, since it is all that the keeper may write.
GRANTS_DIR = f"{ENDPOINT_DIR}/grants"
GRANTS = f"{GRANTS_DIR}/authorized_keys"

# On every node.
CLIENT_USER = "gpufleet-tunnel"
UNIT = "gpufleet-tunnel.service"
LOGIN_UNIT = "gpufleet-login.socket"
LOGIN_SOCKET = "/run/gpufleet-login.sock"
METRICS_SOCKET = "/run/gpufleet-guardian/metrics.sock"
FOLLOWER = "gpufleet-servers"
CLIENT_DIR = "/etc/gpufleet/tunnel"
CLIENT_CONFIG = f"{CLIENT_DIR}/ssh_config"
CLIENT_KEY = f"{CLIENT_DIR}/key"
KNOWN_HOSTS = f"{CLIENT_DIR}/known_hosts"
LOGIN_CONFIG = f"{CLIENT_DIR}/sshd_config"
LOGIN_HOST_KEY = f"{CLIENT_DIR}/host_key"
LOGIN_KEYS = f"{CLIENT_DIR}/authorized_keys"

# In the cluster. The Secret has a namespace to itself, in which the hub service has no rights.
KEYS_NAMESPACE, KEYS_SECRET = "gpufleet-tunnel", "keys"
KEYS_PATH = f"/api/v1/namespaces/{KEYS_NAMESPACE}/secrets/{KEYS_SECRET}"
REPORTS = "gpufleet-tunnels"
REPORTS_PATH = f"/api/v1/namespaces/gpufleet-system/configmaps/{REPORTS}"


def client_unit(address: str) -> str:
    return f"gpufleet-tunnel@{address}.service"
