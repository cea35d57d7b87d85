import json

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import clusters, kubeconfigs

SERVER, TOKEN = "https://127.0.0.1:1", "s3cret"


def config(cluster=(), user=(), **top):
    return {
        "current-context": "a",
        "contexts": [{"name": name, "context": {"cluster": "c", "user": name}} for name in "ab"],
        "clusters": [{"name": "c", "cluster": {"server": SERVER, **dict(cluster)}}],
        "users": [{"name": "a", "user": {"token": TOKEN, **dict(user)}}, {"name": "b", "user": {"token": "other"}}],
        **top,
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_one_contexts_address_and_credential_are_kept(encoding):
    text = yaml.safe_dump(config({"insecure-skip-tls-verify": False, "extensions": [1]})).replace("\n", "\r\n")
    assert kubeconfigs.access(text.encode(encoding)) == {"cluster": {"server": SERVER}, "user": {"token": TOKEN}}
    assert kubeconfigs.access(text.encode(encoding), "b")["user"] == {"token": "other"}


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (config(user={"exec": {"command": "login"}}), "through a plugin"),
        (config(user={"tokenFile": "token"}), "`tokenFile`"),
        (config(user={"client-key": "key.pem"}), "names a file"),
        (config({"certificate-authority": "ca.pem"}), "names a file"),
        (config({"insecure-skip-tls-verify": True}), "does not verify"),
        (config({"proxy-url": SERVER}), "through a proxy"),
        (config({"server": "http://127.0.0.1:1"}), "not a plain https"),
        (config({"server": f"https://me:{TOKEN}@127.0.0.1:1"}), "not a plain https"),
        (config({"server": "https://127.0.0.1:port"}), "not a complete"),
        (config(user={"token": ""}), "neither a token"),
        (config(user={"token": TOKEN * 5000}), "more than 24 KiB"),
        (config(**{"current-context": ""}), "Name one of: a, b"),
        (config(users=[]), "not a complete"),
        ([TOKEN], "not a complete"),
    ],
)
def test_a_kubeconfig_that_the_hub_must_not_use_is_refused_without_quoting_it(found, message):
    with pytest.raises(FleetError, match=message) as refusal:
        kubeconfigs.access(json.dumps(found).encode())
    assert TOKEN not in str(refusal.value)


@pytest.mark.parametrize("name", ["", "Main", "a/b", "-a", "a" * 64, 7])
def test_a_bad_name_is_refused(name):
    with pytest.raises(FleetError):
        clusters.as_name(name)
