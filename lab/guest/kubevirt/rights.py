"""The accounts of KubeVirt 1.9 and their rights, and the admission that limits virt-handler."""

from lab.guest import accounts
from lab.guest.k3s.kube import Object
from lab.guest.kubevirt.certificates import ALL_SECRETS
from lab.guest.kubevirt.pods import NAMESPACE

OPERATOR, API, CONTROLLER = "kubevirt-operator", "kubevirt-apiserver", "kubevirt-controller"
HANDLER, EXPORT_PROXY = "kubevirt-handler", "kubevirt-exportproxy"
TEMPLATE_API, TEMPLATE_CONTROLLER = "virt-template-apiserver", "virt-template-controller-manager"

_COMMON = """
    apiextensions.k8s.io customresourcedefinitions read
    kubevirt.io kubevirts read
    migrations.kubevirt.io migrationpolicies read
"""
_CLUSTER_TYPES = "virtualmachineclusterinstancetypes,virtualmachineclusterpreferences"
_TYPES = f"instancetype.kubevirt.io virtualmachineinstancetypes,virtualmachinepreferences,{_CLUSTER_TYPES} read"
_REVIEWS = """
    authentication.k8s.io tokenreviews create
    authorization.k8s.io subjectaccessreviews create
"""
_LEASES = "coordination.k8s.io leases read,write"
_EVERYBODY = {
    "kubevirt.io:default": "kubevirt.io kubevirts get,list\nsubresources.kubevirt.io version,guestfs get,list",
    "instancetype.kubevirt.io:view": f"instancetype.kubevirt.io {_CLUSTER_TYPES} read",
}


def _with(parts: str, *resources: str) -> str:
    """Resources, each with these subresources."""
    return ",".join(f"{name}{part}" for name in resources for part in ("", *(f"/{each}" for each in parts.split())))


def _only(parts: str, resource: str) -> str:
    return _with(parts, resource).partition(",")[2]


_VMI_ACTIONS = "addvolume removevolume backup redefine-checkpoint freeze unfreeze reset softreboot"
_TEMPLATES = ("virtualmachinetemplates", "virtualmachinetemplaterequests")

# By account, its rights in the cluster and those in KubeVirt's namespace.
_CORE = {
    HANDLER: (
        f"""{_COMMON}
        kubevirt.io virtualmachineinstances list,watch,update
        - nodes read,patch
        - configmaps read
        - events create,patch
        backup.kubevirt.io {_with("status", "virtualmachinebackuptrackers")} list,watch,patch
        plugin.kubevirt.io plugins read
        """,
        "- configmaps read",
    ),
    API: (
        f"""{_COMMON}{_TYPES}
        - pods get,list,patch,delete
        - persistentvolumeclaims get,list
        - configmaps,namespaces read
        - limitranges list,watch
        - nodes get
        apps controllerrevisions get,list,create
        kubevirt.io virtualmachines,virtualmachineinstances read,update,patch
        kubevirt.io virtualmachines/status patch
        kubevirt.io virtualmachineinstancemigrations read,create,patch
        kubevirt.io virtualmachineinstancepresets list,watch
        snapshot.kubevirt.io virtualmachinesnapshots,virtualmachinerestores,virtualmachinesnapshotcontents read
        backup.kubevirt.io virtualmachinebackups,virtualmachinebackuptrackers read
        cdi.kubevirt.io datasources,datavolumes read
        """,
        "- configmaps read",
    ),
    CONTROLLER: (
        f"""{_COMMON}{_TYPES}
        - pods,configmaps,endpoints,services,persistentvolumeclaims read,write
        - secrets,pods/eviction create
        - pods/finalizers update
        - pods/status patch
        - namespaces read,patch
        - nodes read,update,patch
        - events create,update,patch
        - resourcequotas list,watch
        policy poddisruptionbudgets read,create,patch,delete
        apps daemonsets list
        apps controllerrevisions read,create,update,delete
        batch jobs get,create,delete
        authorization.k8s.io subjectaccessreviews create
        resource.k8s.io resourceslices,resourceclaims read
        storage.k8s.io storageclasses read
        snapshot.storage.k8s.io volumesnapshotclasses read
        snapshot.storage.k8s.io volumesnapshots read,create,update,delete
        k8s.cni.cncf.io network-attachment-definitions get
        kubevirt.io * *
        cdi.kubevirt.io * *
        snapshot.kubevirt.io {_with("status finalizers", "virtualmachinesnapshots")} read,write
        snapshot.kubevirt.io {_with("status finalizers", "virtualmachinesnapshotcontents")} read,write
        snapshot.kubevirt.io {_with("status", "virtualmachinerestores")} read,write
        export.kubevirt.io {_with("status finalizers", "virtualmachineexports")} read,write
        backup.kubevirt.io {_with("status finalizers", "virtualmachinebackups")} read,write
        backup.kubevirt.io {_with("status", "virtualmachinebackuptrackers")} read,write
        pool.kubevirt.io {_with("status finalizers scale", "virtualmachinepools")} read,write
        clone.kubevirt.io {_with("status finalizers", "virtualmachineclones")} read,update,patch,delete
        template.kubevirt.io virtualmachinetemplates read
        subresources.kubevirt.io virtualmachines/stop,{_only(_VMI_ACTIONS, "virtualmachineinstances")} update
        subresources.kubevirt.io {_only("setupsession injectlaunchsecret", "virtualmachineinstances/sev")} update
        """,
        f"""{_LEASES}
        - secrets read
        networking.k8s.io ingresses read
        route.openshift.io routes read
        """,
    ),
    EXPORT_PROXY: (
        "export.kubevirt.io virtualmachineexports read\nkubevirt.io kubevirts list,watch",
        "- configmaps read kubevirt-export-ca",
    ),
}
_TEMPLATE = {
    TEMPLATE_API: (
        f"kubevirt.io virtualmachines create\ntemplate.kubevirt.io {_with('status', _TEMPLATES[0])} get",
        "",
    ),
    TEMPLATE_CONTROLLER: (
        f"""{_REVIEWS}
        - pods,persistentvolumeclaims create
        cdi.kubevirt.io datavolumes read,create,patch,delete
        cdi.kubevirt.io datavolumes/source create
        snapshot.kubevirt.io virtualmachinesnapshotcontents read
        snapshot.kubevirt.io virtualmachinesnapshots read,create,delete
        subresources.kubevirt.io expand-vm-spec update
        template.kubevirt.io virtualmachinetemplates read,create
        template.kubevirt.io virtualmachinetemplaterequests read,patch,delete
        template.kubevirt.io {",".join(f"{name}/finalizers" for name in _TEMPLATES)} update
        template.kubevirt.io {",".join(f"{name}/status" for name in _TEMPLATES)} get,patch
        """,
        f"{_LEASES}\n- configmaps read,write\n- events create,patch",
    ),
}
# Its own. It also holds all that it grants.
_OPERATOR = (
    f"""{_REVIEWS}
    - serviceaccounts,services,endpoints,pods/exec read,write
    batch jobs read,create,patch,delete
    apps deployments,daemonsets read,create,patch,delete
    apps controllerrevisions patch
    {accounts.RBAC} clusterroles,clusterrolebindings,roles,rolebindings read,write
    apiextensions.k8s.io customresourcedefinitions read,create,patch,delete
    admissionregistration.k8s.io validatingwebhookconfigurations,mutatingwebhookconfigurations read,write
    admissionregistration.k8s.io validatingadmissionpolicies,validatingadmissionpolicybindings read,write
    apiregistration.k8s.io apiservices read,write
    monitoring.coreos.com servicemonitors,prometheusrules read,write
    template.kubevirt.io {",".join(_TEMPLATES)} read,write,deletecollection
    url /metrics get
    """,
    f"- secrets read,create,patch,delete {','.join(ALL_SECRETS)}",
)


def of_operator() -> list[Object]:
    everywhere, at_home = zip(_OPERATOR, *_CORE.values(), *_TEMPLATE.values(), strict=True)
    return accounts.account(NAMESPACE, OPERATOR, "\n".join([*everywhere, *_EVERYBODY.values()]), "\n".join(at_home))


def of_components() -> list[Object]:
    everybody = {"apiGroup": accounts.RBAC, "kind": "Group", "name": "system:authenticated"}
    return [
        *_accounts(_CORE),
        _delegation(API),
        *(each for name, table in _EVERYBODY.items() for each in accounts.grant(name, table, everybody)),
        *_handlers_limits(),
    ]


def of_templates() -> list[Object]:
    holder, role = accounts.subject(NAMESPACE, TEMPLATE_API), "extension-apiserver-authentication-reader"
    reader = accounts.binding(f"{TEMPLATE_API}-auth-reader", role, holder, "kube-system")
    return [*_accounts(_TEMPLATE), _delegation(TEMPLATE_API), reader]


def _accounts(tables: dict[str, tuple[str, str]]) -> list[Object]:
    return [each for name, (wide, local) in tables.items() for each in accounts.account(NAMESPACE, name, wide, local)]


def _delegation(name: str) -> Object:
    return accounts.binding(f"{name}-auth-delegator", "system:auth-delegator", accounts.subject(NAMESPACE, name))


def _handlers_limits() -> list[Object]:
    """Upstream checks VMIs in virt-api's webhook, by the same rules."""
    node = "request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"

    def same(part: str, free: str) -> str:
        new, old = (f"{side}.metadata.?{part}.orValue({{}})" for side in ("object", "oldObject"))
        return f"[{new}, {old}].all(side, side.all(key, {free} || {new}[?key] == {old}[?key]))"

    fixed = " && ".join(
        f"object.metadata.?{key} == oldObject.metadata.?{key}" for key in ("finalizers", "ownerReferences")
    )
    theirs = "key.contains('kubevirt.io')"
    of_nodes = {
        "this user cannot modify this node": f"object.metadata.name == {node}",
        "this user cannot modify spec of node": "object.spec == oldObject.spec",
        "this user can only change allowed metadata fields": fixed,
        "this user cannot update non kubevirt-owned labels": same("labels", f"{theirs} || key == 'cpumanager'"),
        "this user cannot update non kubevirt-owned annotations": same("annotations", theirs),
    }
    target, next_target = (f"{side}.?status.migrationState.targetNode.orValue('')" for side in ("oldObject", "object"))
    owned = f"{node} != '' && {node} in [oldObject.?status.nodeName.orValue(''), {target}]"
    of_vmis = {
        "Node restriction, virt-handler is only allowed to modify VMIs it owns": owned,
        "Node restriction, virt-handler is not allowed to set target node": f"{target} != '' || {next_target} == ''",
    }
    return [
        *_policy("kubevirt-node-restriction", "", "nodes", of_nodes),
        *_policy("kubevirt-vmi-restriction", "kubevirt.io", "virtualmachineinstances", of_vmis),
    ]


def _policy(name: str, group: str, resource: str, checks: dict[str, str]) -> list[Object]:
    head = {"apiVersion": "admissionregistration.k8s.io/v1"}
    matched = {"apiGroups": [group], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [resource]}
    by_handler = f"request.userInfo.username == 'system:serviceaccount:{NAMESPACE}:{HANDLER}'"
    policy = {
        "matchConstraints": {"resourceRules": [matched]},
        "matchConditions": [{"name": "virt-handler-user-only", "expression": by_handler}],
        "validations": [{"expression": each, "message": text, "reason": "Forbidden"} for text, each in checks.items()],
    }
    bound = {"policyName": f"{name}-policy", "validationActions": ["Deny"]}
    return [
        {**head, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": f"{name}-policy"}, "spec": policy},
        {**head, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": f"{name}-binding"}, "spec": bound},
    ]
