"""What the tunnel's configuration files and units say."""

from collections.abc import Sequence

from ....nodes.access import tunnel_layout
from ...engine.k3s_layout import ADMIN_KUBECONFIG
from ...engine.layout import PYTHON
from ...engine.systemd import HARDENING, HEADER
from .openssh import SSH, SSHD

# Each end gives up on a silent peer after about 15 seconds, so that the port is free when the node comes back.
_INTERVAL, _MISSES = 5, 2

_KEYS_ONLY = """\
AuthenticationMethods publickey
PasswordAuthentication no
KbdInteractiveAuthentication no
PubkeyAcceptedKeyTypes ssh-ed25519
AllowAgentForwarding no
AllowStreamLocalForwarding no
X11Forwarding no
PermitTunnel no
PidFile none
"""

_SANDBOX = f"""\
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=yes
ProtectControlGroups=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
{HARDENING}
"""


def endpoint_config(port: int) -> str:
    return f"""{HEADER}Port {port}
HostKey {tunnel_layout.ENDPOINT_HOST_KEY}
AuthorizedKeysFile {tunnel_layout.GRANTS}
AllowUsers {tunnel_layout.SSHD_USER}
UsePAM no
{_KEYS_ONLY}
# No shell, command or subsystem. Each key's own line names the ports that it may use.
MaxSessions 0
PermitTTY no
AllowTcpForwarding yes
# Those lines name the addresses too, which are all on the loopback interface.
GatewayPorts clientspecified

ClientAliveInterval {_INTERVAL}
ClientAliveCountMax {_MISSES}
LoginGraceTime 20
MaxAuthTries 2
# After a restart every node comes back at once.
MaxStartups 100:30:500
# So that the idle connections of one address, or of one IPv6 subscriber, cannot take all those places.
PerSourceMaxStartups 50
PerSourceNetBlockSize 32:64
"""


_START_SSHD = f"{SSHD} -f {tunnel_layout.ENDPOINT_CONFIG}"
SSHD_UNIT = f"""{HEADER}[Unit]
Description=gpufleet tunnel endpoint
After=network.target
StartLimitIntervalSec=0

[Service]
Type=exec
User={tunnel_layout.SSHD_USER}
# From OpenSSH 9.8, a removed node's retries would lock out every node behind the same router. Older ones refuse the
# option that turns this off.
ExecStart=/bin/sh -c 'set -- -oPerSourcePenalties=no; {_START_SSHD} -t "$$@" 2>/dev/null || set --; \\
  exec {_START_SSHD} -D -e "$$@"'
SyslogIdentifier=gpufleet-sshd
Restart=always
RestartSec=1
CapabilityBoundingSet=
{_SANDBOX}
[Install]
WantedBy=multi-user.target
"""


def keeper_unit(port: int, node_name: str) -> str:
    return f"""{HEADER}[Unit]
Description=gpufleet tunnel keeper, which makes the endpoint follow the registrations
After=network.target
StartLimitIntervalSec=0

[Service]
ExecStart={PYTHON} -I -m gpufleet.tunnel --kubeconfig {ADMIN_KUBECONFIG} --server {node_name} --port {port}
SyslogIdentifier=gpufleet-tunnel-keeper
Restart=always
RestartSec=1
ReadWritePaths={tunnel_layout.GRANTS_DIR}
# To see which port a session holds, and to end it.
CapabilityBoundingSet=CAP_DAC_READ_SEARCH CAP_SYS_PTRACE CAP_KILL
PrivateTmp=yes
{_SANDBOX}
[Install]
WantedBy=multi-user.target
"""


def client_config(endpoint_port: int, own_port: int, remote_admin: bool) -> str:
    # Without consent the forward ends at something that can never be a socket.
    target = tunnel_layout.LOGIN_SOCKET if remote_admin else "/dev/null"
    return f"""{HEADER}User {tunnel_layout.SSHD_USER}
Port {endpoint_port}
IdentityFile {tunnel_layout.CLIENT_KEY}
IdentitiesOnly yes
BatchMode yes
HostKeyAlias gpufleet-hub
StrictHostKeyChecking yes
CheckHostIP no
UpdateHostKeys no
UserKnownHostsFile {tunnel_layout.KNOWN_HOSTS}
GlobalKnownHostsFile /dev/null
RemoteForward 127.0.0.1:{own_port} {target}
ExitOnForwardFailure yes
ConnectTimeout 10
ServerAliveInterval {_INTERVAL}
ServerAliveCountMax {_MISSES}
"""


def group_unit(servers: Sequence[str], remote_admin: bool) -> str:
    parts = [*map(tunnel_layout.client_unit, servers), *([tunnel_layout.LOGIN_UNIT] if remote_admin else [])]
    return f"""{HEADER}[Unit]
Description=gpufleet tunnels to the hub
Wants={" ".join(parts)}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true

[Install]
WantedBy=multi-user.target
"""


def client_unit(own_port: int) -> str:
    metrics = f"{tunnel_layout.METRICS_ADDRESS}:{own_port}:{tunnel_layout.METRICS_SOCKET}"
    return f"""{HEADER}[Unit]
Description=gpufleet tunnel to %i
PartOf={tunnel_layout.UNIT}
After={tunnel_layout.UNIT} {tunnel_layout.LOGIN_UNIT} network.target
StartLimitIntervalSec=0

[Service]
# ssh forks once the server has confirmed the forward, so this unit is active only while the forward stands.
Type=forking
ExecStart={SSH} -F {tunnel_layout.CLIENT_CONFIG} -M -S /tmp/control -f -N %i
# Apart, so that a server which does not allow this forward does not cost the other.
ExecStartPost=-{SSH} -F /dev/null -S /tmp/control -O forward -R {metrics} %i
PrivateTmp=yes
User={tunnel_layout.CLIENT_USER}
SyslogIdentifier=gpufleet-tunnel
TimeoutStartSec=20
Restart=always
RestartSec=3
CapabilityBoundingSet=
{_SANDBOX}"""


LOGIN_CONFIG = f"""{HEADER}HostKey {tunnel_layout.LOGIN_HOST_KEY}
AuthorizedKeysFile {tunnel_layout.LOGIN_KEYS}
AllowUsers root
PermitRootLogin prohibit-password
UsePAM yes
# Of two settings, sshd takes the first.
PubkeyAcceptedKeyTypes ssh-ed25519,ssh-ed25519-cert-v01@openssh.com
{_KEYS_ONLY}AllowTcpForwarding no
PrintMotd no
LoginGraceTime 20
Subsystem sftp internal-sftp
"""

LOGIN_SOCKET_UNIT = f"""{HEADER}[Unit]
Description=gpufleet login for the fleet's administrators, through the tunnel only
PartOf={tunnel_layout.UNIT}

[Socket]
ListenStream={tunnel_layout.LOGIN_SOCKET}
SocketGroup={tunnel_layout.CLIENT_USER}
SocketMode=0660
Accept=yes
RemoveOnStop=yes
"""

LOGIN_SERVICE_UNIT = f"""{HEADER}[Unit]
Description=gpufleet login by an administrator
CollectMode=inactive-or-failed

[Service]
# Debian's sshd needs this folder, which exists only while the machine's own sshd runs.
ExecStartPre=/bin/mkdir -p /run/sshd
ExecStart=-{SSHD} -i -f {tunnel_layout.LOGIN_CONFIG}
StandardInput=socket
StandardError=journal
# A module that restarts the tunnel it came through must be able to finish.
KillMode=process
"""

FOLLOWER_SERVICE = f"""{HEADER}[Unit]
Description=Learn the hub's present addresses, and keep a tunnel to each

[Service]
Type=oneshot
ExecStart={PYTHON} -I -m gpufleet.following
TimeoutStartSec=240
"""

FOLLOWER_TIMER = f"""{HEADER}[Unit]
Description=Regular check of the hub's addresses

[Timer]
OnActiveSec=2min
OnUnitInactiveSec=4min
RandomizedDelaySec=1min
AccuracySec=1s

[Install]
WantedBy=timers.target
"""
