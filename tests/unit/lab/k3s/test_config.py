import pytest

from lab.guest.k3s import config, flags, processes
from lab.guest.k3s.log import FatalError
from lab.guest.k3s.settings import Cluster


@pytest.fixture
def load(tmp_path):
    def run(main, drop_ins=None, arguments=(), environment=None, known=flags.SERVER):
        (tmp_path / "config.yaml").write_text(main)
        (tmp_path / "config.yaml.d").mkdir(exist_ok=True)
        for name, text in (drop_ins or {}).items():
            (tmp_path / "config.yaml.d" / name).write_text(text)
        return config.load(known, ["-c", str(tmp_path / "config.yaml"), *arguments], environment or {})

    return run


def test_a_plus_key_appends_and_a_plain_key_replaces(load):
    drop_ins = {"1.yaml": "node-label+: b=2\ntls-san+: [y]", "2.yml": "tls-san: z", "3.txt": "tls-san: ignored"}
    merged = load("node-label: [a=1]\ntls-san: [x]", drop_ins)
    assert merged.each("node-label") == ["a=1", "b=2"]
    assert merged.each("tls-san") == ["z"]


def test_the_command_line_beats_the_file_which_beats_the_environment(load):
    environment = {"K3S_TOKEN": "env", "K3S_NODE_NAME": "env", "K3S_URL": "env"}
    merged = load("token: file\nnode-name: file", arguments=["--cluster-init", "-t", "line"], environment=environment)
    assert [merged.text(name) for name in ("token", "node-name", "server")] == ["line", "file", "env"]
    assert merged.switch("cluster-init")


def test_the_token_file_wins(load, tmp_path):
    (tmp_path / "token").write_text(" from-file\r\n")
    assert load(f"token: inline\ntoken-file: {tmp_path}/token").secret("token") == "from-file"


@pytest.mark.parametrize(
    ("text", "known", "message"),
    [
        ("tls_san: x", flags.SERVER, "not defined: -tls_san"),
        ("tls-san: x", flags.AGENT, "not defined: -tls-san"),
        ("cluster-init: maybe", flags.SERVER, "invalid boolean value"),
        ("https-listen-port: high", flags.SERVER, "invalid value"),
        ("a: b\n c: d", flags.SERVER, "yaml: line 2"),
        ("- token", flags.SERVER, "cannot unmarshal"),
        ("docker: true", flags.AGENT, "not covered"),
    ],
)
def test_bad_settings_are_refused(load, text, known, message):
    with pytest.raises(FatalError, match=message):
        load(text, known=known)


@pytest.mark.parametrize("text", ["cluster-cidr: 10.42.0.0", "service-cidr: x/16", "flannel-backend: wireguard"])
def test_bad_networks_are_refused(load, text):
    with pytest.raises(FatalError, match=r"invalid CIDR|unknown flannel backend"):
        Cluster.of(load(text))


def test_service_addresses_follow_the_service_network(load):
    cluster = Cluster.of(load("service-cidr: 172.20.0.0/16"))
    assert (cluster.api_service_ip, cluster.cluster_dns) == ("172.20.0.1", "172.20.0.10")


def test_component_arguments_replace_or_extend_the_defaults():
    merged = processes.arguments({"a": 1, "b": 2, "c": 3}, ["a=x", "--a=y", "b+=z", "c-=w", "d"])
    assert merged == ["--a=x", "--a=y", "--b=2", "--b=z", "--c=w", "--c=3", "--d=true"]
