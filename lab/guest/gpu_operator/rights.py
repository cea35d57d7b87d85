"""The accounts of the chart and of the operands. OpenShift's rights are left out, since k3s has none of its kinds."""

from lab.guest import accounts
from lab.guest.k3s.kube import Object

OPERATOR, UPGRADE = "gpu-operator", "gpu-operator-upgrade-crd-hook-sa"
# The chart gives Node Feature Discovery's master, collector and workers one account, so each has the rights of all.
DISCOVERY, PRUNE = "node-feature-discovery", "gpu-operator-node-feature-discovery-prune"
VALIDATOR, PLUGIN, EXPORTER = "nvidia-operator-validator", "nvidia-device-plugin", "nvidia-dcgm-exporter"
FEATURES, MIG = "nvidia-gpu-feature-discovery", "nvidia-mig-manager"

_OWN_KINDS = ",".join(
    kind + part
    for kind in ("clusterpolicies", "gpuclusters", "nvidiadrivers")
    for part in ("", "/finalizers", "/status")
)
_ANY_NODE = "- nodes,nodes/status get,list,update,patch"
# By account, its rights in the cluster and those in the operator's namespace.
_TABLES = {
    OPERATOR: (
        f"""
        {accounts.RBAC} clusterroles,clusterrolebindings read,write
        - nodes,namespaces read,update,patch
        - events read,create,delete
        - pods read,patch
        - pods/eviction create
        events.k8s.io events create,patch
        apps daemonsets read
        nvidia.com {_OWN_KINDS} read,write,deletecollection
        scheduling.k8s.io priorityclasses read,create
        node.k8s.io runtimeclasses read,create,update,delete
        apiextensions.k8s.io customresourcedefinitions read,create,update,patch
        resource.nvidia.com computedomains,computedomains/status read,update,patch
        resource.nvidia.com computedomaincliques read,create,update,patch
        coordination.k8s.io leases get,create,update
        resource.k8s.io resourceclaims read
        resource.k8s.io resourceclaimtemplates,deviceclasses,resourceslices read,create,update,delete
        admissionregistration.k8s.io validatingadmissionpolicies read,create,update,delete
        admissionregistration.k8s.io validatingadmissionpolicybindings read,create,update,delete
        """,
        f"""
        {accounts.RBAC} roles,rolebindings read,write
        apps controllerrevisions read
        apps daemonsets,deployments read,write
        - configmaps,endpoints,pods,pods/eviction,secrets,services,services/finalizers,serviceaccounts read,write
        coordination.k8s.io leases read,write
        monitoring.coreos.com servicemonitors,prometheusrules read,create,update,delete
        nfd.k8s-sigs.io nodefeatures read,create,update
        """,
    ),
    UPGRADE: ("apiextensions.k8s.io customresourcedefinitions read,create,update,patch", ""),
    DISCOVERY: (
        f"""{_ANY_NODE}
        - namespaces,nodes list,watch
        nfd.k8s-sigs.io nodefeatures,nodefeaturerules,nodefeaturegroups read
        nfd.k8s-sigs.io nodefeatures delete
        nfd.k8s-sigs.io nodefeaturegroups/status update,patch
        topology.node.k8s.io noderesourcetopologies list,delete
        coordination.k8s.io leases create
        coordination.k8s.io leases get,update nfd-master.nfd.kubernetes.io
        """,
        "nfd.k8s-sigs.io nodefeatures get,create,update,delete\n- pods get",
    ),
    PRUNE: (_ANY_NODE, ""),
    VALIDATOR: (
        "- nodes read\nnvidia.com clusterpolicies/finalizers,nvidiadrivers/finalizers read,write",
        "- pods read,write\napps daemonsets read",
    ),
    PLUGIN: ("- nodes read", ""),
    EXPORTER: ("", "- configmaps get,list"),
    FEATURES: ("- nodes read", "nfd.k8s-sigs.io nodefeatures read,create,update\n- pods get"),
    MIG: ("- nodes read,update,patch\n- pods list", "- pods read,delete\n- configmaps get,list,create,update,patch"),
}


def objects(namespace: str) -> list[Object]:
    return [each for name, tables in _TABLES.items() for each in accounts.account(namespace, name, *tables)]
