"""Where the hub's state is in the cluster."""

from ..host.hub.layout import HUB as HUB
from ..host.hub.layout import NAMESPACE as NAMESPACE
from ..host.hub.layout import ROSTER as ROSTER
from ..host.k3s.layout import SERVER_LABEL as SERVER_LABEL

GROUP = "gpufleet.io"
VERSION = "v1"
HUB_USER = f"system:serviceaccount:{NAMESPACE}:{HUB}"
TLS_SECRET = "gpufleet-hub-tls"
ACCOUNT_SECRET = "gpufleet-hub-token"
# The roster's entry that names the lent machines. No node can have this name.
LENT_KEY = "_lent"
LENT_LABEL = "gpufleet.io/lent"
# Admission's own label on a lent Node: whether its owner takes work without a card.
ADMITS_LABEL, GPU_WORK, ANY_WORK = "gpufleet.io/admits", "gpu-work", "any-work"
# Besides its kubelet's certificate, every k3s agent holds these two, and they are the same on all agents.
SHARED_USERS = ["system:k3s-controller", "system:kube-proxy"]
# On a bootstrap token, the node that it was made for.
JOIN_LABEL = "gpufleet.io/join-token-for"
JOIN_GROUP = "system:bootstrappers:k3s:default-node-token"


def password_secret(node: str) -> str:
    return f"{node}.node-password.k3s"
