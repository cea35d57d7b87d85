"""Where the hub is on a server."""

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
