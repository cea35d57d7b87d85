"""Where the hub is, on a server and in the cluster."""

UNIT = "gpufleet-hub.service"
USER = "gpufleet-hub"
KUBECONFIG = "/etc/gpufleet/hub.kubeconfig"

NAMESPACE = "gpufleet-system"
# The ServiceAccount, its roles, and the ConfigMap of the hub's settings.
HUB = "gpufleet-hub"
