"""Where the hub is on a server."""

UNIT = "gpufleet-hub.service"
WORKER_UNIT = "gpufleet-worker.service"
USER = "gpufleet-hub"
KUBECONFIG = "/etc/gpufleet/hub.kubeconfig"
