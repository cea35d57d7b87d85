"""The policies that keep unregistered machines out, and the hub to its job."""

import base64

from ...nodes.names import JOIN_GROUP, JOIN_LABEL, NAMESPACE, ROSTER, SERVER_LABEL
from ..policy import BY_HUB, admission_policy, forbid_unless

REGISTERED = "gpufleet-registered-nodes"
HUB_SECRETS = "gpufleet-hub-secrets"
_BOOTSTRAP = "bootstrap.kubernetes.io/token"
_KEYS = ["token-id", "token-secret", "expiration", "usage-bootstrap-authentication", "auth-extra-groups", "description"]
# Its declared type is bytes, but an expression is handed the Base64 text.
_GROUPS = "dyn(object.data['auth-extra-groups'])"
_ENCODED_GROUP = base64.b64encode(JOIN_GROUP.encode()).decode()


def _is_join_token(secret: str) -> str:
    return (
        f"{secret}.type == '{_BOOTSTRAP}' && {secret}.metadata.name.startsWith('bootstrap-token-') "
        f"&& has({secret}.metadata.labels) && '{JOIN_LABEL}' in {secret}.metadata.labels"
    )


# The revision in the message shows which roster an API server has seen.
_REGISTERED_NODES = admission_policy(
    REGISTERED,
    ["nodes"],
    ["CREATE"],
    {
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "validations": [
            {
                "expression": "has(params.data) && object.metadata.name in params.data",
                "messageExpression": "object.metadata.name + ' has no gpufleet registration (roster revision ' "
                "+ string(params.metadata.resourceVersion) + '). Install it with a registration token.'",
                "reason": "Forbidden",
            }
        ],
    },
    {"paramRef": {"name": ROSTER, "namespace": NAMESPACE, "parameterNotFoundAction": "Deny"}},
)

# RBAC alone would let the hub make a token for any ServiceAccount of kube-system, or delete any Secret there.
_HUB_SECRETS = admission_policy(
    HUB_SECRETS,
    ["secrets"],
    ["CREATE", "DELETE"],
    {
        **BY_HUB,
        "validations": [
            forbid_unless(
                f"request.operation != 'CREATE' || ({_is_join_token('object')} "
                f"&& object.data.all(key, key in {_KEYS}) && 'expiration' in object.data "
                "&& size(object.data['expiration']) > 0 && 'auth-extra-groups' in object.data "
                f"&& ({_GROUPS} == '{_ENCODED_GROUP}' || {_GROUPS} == b'{JOIN_GROUP}'))",
                "The hub may create no Secret but a bootstrap token that joins a node and has an end.",
            ),
            forbid_unless(
                f"request.operation != 'DELETE' || ({_is_join_token('oldObject')}) "
                "|| oldObject.metadata.name.endsWith('.node-password.k3s')",
                "The hub may delete no Secret but its own bootstrap tokens and node passwords.",
            ),
        ],
    },
)

# k3s takes a server out of etcd when its Node goes.
_HUB_SERVERS = admission_policy(
    "gpufleet-hub-servers",
    ["nodes"],
    ["DELETE"],
    {
        **BY_HUB,
        "validations": [
            forbid_unless(
                f"!has(oldObject.metadata.labels) || !('{SERVER_LABEL}' in oldObject.metadata.labels)",
                "The hub may not delete a server's Node.",
            )
        ],
    },
)

OBJECTS = [*_REGISTERED_NODES, *_HUB_SECRETS, *_HUB_SERVERS]
