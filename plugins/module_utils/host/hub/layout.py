"""Where the hub is, on a server and in the cluster."""

UNIT = "gpufleet-hub.service"
USER = "gpufleet-hub"
KUBECONFIG = "/etc/gpufleet/hub.kubeconfig"
# For the units of the hub and the worker alike.
CONFINEMENT = """\
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
LockPersonality=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native"""

NAMESPACE = "gpufleet-system"
# The ServiceAccount, its roles, and the ConfigMap of the hub's settings.
HUB = "gpufleet-hub"
ROSTER = "gpufleet-roster"
