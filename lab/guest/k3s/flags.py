"""The flags of `k3s server` and `k3s agent`, which are also the keys of config.yaml."""

from enum import Enum, auto


class Kind(Enum):
    TEXT = auto()
    NUMBER = auto()
    SWITCH = auto()
    LIST = auto()


def _all(kind: Kind, names: str) -> dict[str, Kind]:
    return dict.fromkeys(names.split(), kind)


_SHARED = {
    **_all(
        Kind.TEXT,
        """config vmodule log token token-file server data-dir node-name bind-address resolv-conf
        image-credential-provider-bin-dir image-credential-provider-config container-runtime-endpoint
        default-runtime image-service-endpoint pause-image snapshotter private-registry
        flannel-iface flannel-conf flannel-cni-conf vpn-auth vpn-auth-file""",
    ),
    **_all(Kind.NUMBER, "v lb-server-port"),
    **_all(
        Kind.SWITCH,
        """debug alsologtostderr with-node-id selinux protect-kernel-defaults docker rootless enable-pprof
        disable-default-registry-endpoint nonroot-devices prefer-bundled-bin""",
    ),
    **_all(
        Kind.LIST,
        """node-label node-taint node-ip node-external-ip node-internal-dns node-external-dns
        airgap-extra-registry kubelet-arg kube-proxy-arg""",
    ),
}

AGENT = {**_SHARED, "disable-apiserver-lb": Kind.SWITCH}

SERVER = {
    **_SHARED,
    **_all(
        Kind.TEXT,
        """advertise-address apiserver-bind-address service-node-port-range cluster-domain flannel-backend
        egress-selector-mode servicelb-namespace write-kubeconfig write-kubeconfig-mode write-kubeconfig-group
        helm-job-image agent-token agent-token-file cluster-reset-restore-path default-local-storage-path
        system-default-registry secrets-encryption-provider
        datastore-endpoint datastore-cafile datastore-certfile datastore-keyfile
        etcd-snapshot-name etcd-snapshot-schedule-cron etcd-snapshot-reconcile-interval etcd-snapshot-dir
        etcd-s3-endpoint etcd-s3-endpoint-ca etcd-s3-access-key etcd-s3-secret-key etcd-s3-session-token
        etcd-s3-bucket etcd-s3-bucket-lookup-type etcd-s3-region etcd-s3-folder etcd-s3-proxy
        etcd-s3-config-secret etcd-s3-timeout""",
    ),
    **_all(
        Kind.NUMBER,
        "https-listen-port supervisor-port apiserver-port advertise-port etcd-snapshot-retention etcd-s3-retention",
    ),
    **_all(
        Kind.SWITCH,
        """tls-san-security flannel-ipv6-masq flannel-external-ip cluster-init cluster-reset secrets-encryption
        etcd-expose-metrics etcd-disable-snapshots etcd-snapshot-compress etcd-s3 etcd-s3-skip-ssl-verify
        etcd-s3-insecure disable-scheduler disable-cloud-controller disable-kube-proxy disable-network-policy
        disable-helm-controller disable-apiserver disable-controller-manager disable-etcd disable-agent
        embedded-registry supervisor-metrics kine-tls""",
    ),
    **_all(
        Kind.LIST,
        """tls-san cluster-cidr service-cidr cluster-dns disable etcd-arg kube-apiserver-arg kube-scheduler-arg
        kube-controller-manager-arg kube-controller-arg kube-cloud-controller-manager-arg
        kube-cloud-controller-arg helm-controller-arg""",
    ),
}

SHORT = {
    "c": "config",
    "d": "data-dir",
    "i": "node-ip",
    "l": "log",
    "o": "write-kubeconfig",
    "s": "server",
    "t": "token",
}

ENVIRONMENT = {
    "K3S_AGENT_TOKEN": "agent-token",
    "K3S_AGENT_TOKEN_FILE": "agent-token-file",
    "K3S_CLUSTER_INIT": "cluster-init",
    "K3S_DATA_DIR": "data-dir",
    "K3S_KUBECONFIG_MODE": "write-kubeconfig-mode",
    "K3S_KUBECONFIG_OUTPUT": "write-kubeconfig",
    "K3S_LB_SERVER_PORT": "lb-server-port",
    "K3S_NODE_NAME": "node-name",
    "K3S_RESOLV_CONF": "resolv-conf",
    "K3S_TOKEN": "token",
    "K3S_TOKEN_FILE": "token-file",
    "K3S_URL": "server",
}

# Ignoring one of these would give a different kind of cluster from the one that was asked for.
NOT_COVERED = frozenset(
    _all(
        Kind.TEXT,
        """docker rootless container-runtime-endpoint image-service-endpoint vpn-auth vpn-auth-file with-node-id
        datastore-endpoint supervisor-port apiserver-port
        disable-apiserver disable-controller-manager disable-etcd disable-cloud-controller""",
    )
)
