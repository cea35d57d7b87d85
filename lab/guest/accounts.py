"""Service accounts and their rights, from tables.

A line of a table is `GROUP RESOURCES VERBS [NAMES]`, each a list with commas. The group `-` is the core group, and the
group `url` takes paths. `read` stands for get, list and watch, and `write` for create, update, patch and delete.
"""

from lab.guest.k3s.kube import Object

RBAC = "rbac.authorization.k8s.io"
_VERBS = {"read": ["get", "list", "watch"], "write": ["create", "update", "patch", "delete"]}


def rules(table: str) -> list[Object]:
    made: list[Object] = []
    for group, resources, verbs, *names in map(str.split, filter(str.strip, table.splitlines())):
        rule = {"verbs": [verb for word in verbs.split(",") for verb in _VERBS.get(word, [word])]}
        if group == "url":
            rule["nonResourceURLs"] = resources.split(",")
        else:
            rule |= {"apiGroups": ["" if group == "-" else group], "resources": resources.split(",")}
        made.append(rule | {"resourceNames": names[0].split(",")} if names else rule)
    return made


def account(namespace: str, name: str, everywhere: str = "", at_home: str = "") -> list[Object]:
    """With a ClusterRole and a Role of its own name, where it has such rights."""
    made = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}]
    holder = subject(namespace, name)
    return [*made, *grant(name, everywhere, holder), *grant(name, at_home, holder, namespace)]


def subject(namespace: str, name: str) -> Object:
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def grant(name: str, table: str, holder: Object, namespace: str = "") -> list[Object]:
    bound = binding(name, name, holder, namespace)
    role = {"apiVersion": bound["apiVersion"], "kind": bound["roleRef"]["kind"], "metadata": dict(bound["metadata"])}
    return [role | {"rules": rules(table)}, bound] if table else []


def binding(name: str, role: str, holder: Object, namespace: str = "") -> Object:
    kind = "Role" if namespace else "ClusterRole"
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": f"{kind}Binding",
        "metadata": {"name": name, "namespace": namespace} if namespace else {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [holder],
    }
