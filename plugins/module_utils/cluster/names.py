"""Where the hub's state is in the cluster."""

NAMESPACE = "gpufleet-system"
GROUP = "gpufleet.io"
VERSION = "v1"
# The ServiceAccount, its roles, and the ConfigMap of the hub's settings.
HUB = "gpufleet-hub"
HUB_USER = f"system:serviceaccount:{NAMESPACE}:{HUB}"
TLS_SECRET = "gpufleet-hub-tls"
ACCOUNT_SECRET = "gpufleet-hub-token"
ROSTER = "gpufleet-roster"
# The roster's entry that names the lent machines. No node can have this name.
LENT_KEY = "_lent"
LENT_LABEL = "gpufleet.io/lent"
# On a bootstrap token, the node that it was made for.
JOIN_LABEL = "gpufleet.io/join-token-for"
JOIN_GROUP = "system:bootstrappers:k3s:default-node-token"
SERVER_LABEL = "node-role.kubernetes.io/control-plane"


def password_secret(node: str) -> str:
    return f"{node}.node-password.k3s"
