"""Each reader of YAML, against texts that are small to send and huge or endless to read."""

import ast
import io
import re
import tarfile
from types import SimpleNamespace

import pytest
import typer
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base import safe_yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import documents, kubeconfigs
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.kubevirt import release
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import files
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.plugin_utils.gather import chart

from gpufleet.cli.common import variables
from gpufleet.guardian.owner import policy_file
from tests.paths import ROOT


def multiplied(first, level):
    """A million values: far past the limit, and yet a reader without the guard fails its test and does not hang."""
    lines = [f"a{n + 1}: &a{n + 1} {level.format(', '.join([f'*a{n}'] * 10))}" for n in range(6)]
    return "\n".join([f"a0: &a0 {first}", *lines, ""])


BOMBS = {
    "values": multiplied("x", "[{}]") + "version: *a6\n",
    "a key": multiplied("x", "[{}]") + "? *a6\n: 1\n",
    "merges": multiplied("{k: v}", "{{<<: [{}]}}"),
    "one long text": f"a: &a {'x' * 20_000}\nb: [{', '.join(['*a'] * 200)}]\n",
    "a list in itself": "version: &a [*a]\n",
    "a merge of itself": "a: &a {<<: *a}\n",
    "nested lists": "a: " + "[" * 150 + "]" * 150,
    "nested blocks": "a:\n" + "- " * 5000 + "x",
    "nested aliases": "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(150)),
}
REFUSAL = r"line \d+: (an alias|its aliases|it is nested more deeply)"
READERS = {
    "capacity --from": lambda file: documents.load(file.read_bytes(), "The file"),
    "a further cluster": lambda file: kubeconfigs.access(file.read_bytes()),
    "a kubeconfig": KubeClient,
    "the owner's policy": lambda file: policy_file.parse(file.read_bytes(), str(file)),
    "a sharing file": files.read,
    "-e": lambda file: variables.parse([f"@{file}"]),
}


@pytest.mark.parametrize("bomb", BOMBS)
@pytest.mark.parametrize("reader", READERS)
def test_a_reader_refuses_a_bomb_and_says_where(reader, bomb, tmp_path):
    (file := tmp_path / "bomb.yaml").write_text(BOMBS[bomb])
    with pytest.raises((FleetError, typer.BadParameter), match=REFUSAL):
        READERS[reader](file)


def test_a_chart_cannot_hold_a_bomb():
    packed, member = io.BytesIO(), tarfile.TarInfo("gpu-operator/values.yaml")
    member.size = len(BOMBS["values"])
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(member, io.BytesIO(BOMBS["values"].encode()))
    with pytest.raises(safe_yaml.BadYaml, match=REFUSAL):
        chart.images(packed.getvalue())


def test_kubevirts_manifest_cannot_hold_a_bomb():
    with pytest.raises(FleetError, match="not KubeVirt's operator manifest") as caught:
        release.fetch(
            SimpleNamespace(mirror="https://mirror.example", version="v1.9.0", sha256=""),
            lambda *_: BOMBS["merges"].encode(),
        )
    assert re.search(REFUSAL, str(caught.value.__context__))


def test_deep_json_is_refused_as_a_variable():
    with pytest.raises(typer.BadParameter, match=r"line 1: it is .*nest"):
        variables.parse(['{"a":' + "[" * 5000])


@pytest.mark.parametrize("loader", [safe_yaml.TYPED, yaml.SafeLoader])
def test_honest_anchors_work(loader):
    text = "base: &base {a: 1, b: &b [2]}\none: {<<: *base, a: 3}\n&name two: *b\nthree: {*name : 4}\n"
    assert safe_yaml.load(text, "It", loader) == yaml.safe_load(text)
    assert safe_yaml.load("[" * safe_yaml.DEEPEST + "]" * safe_yaml.DEEPEST, "It", loader)


@pytest.mark.parametrize("text", ["a: *secret", "a: !secret x", "a: secret: b", "a: !!int secret", "{<<: secret}"])
def test_no_message_quotes_a_value(text):
    with pytest.raises(safe_yaml.BadYaml) as caught:
        safe_yaml.load(text, "It")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("text", "fix"), [("a:\xa01\nb: 2", "no-break space"), ("```yaml\na: 1", "Remove the lines")])
def test_a_syntax_error_names_what_was_pasted_in(text, fix):
    with pytest.raises(safe_yaml.BadYaml, match=fix):
        safe_yaml.load(text, "It")


def test_a_merged_key_is_not_given_twice():
    text = "a: &a {k: 1}\nb: &b {<<: *a, k: 2}\nc: {<<: *b, v: k, w: k}\n"
    assert safe_yaml.load(text, "It", unique=str)["c"] == {"k": 2, "v": "k", "w": "k"}
    assert safe_yaml.load_handwritten(text, "It")[0]["c"] == {"k": "2", "v": "k", "w": "k"}


def test_a_large_file_may_share_a_part_among_all_its_objects():
    shared = {f"label{n}": "some value" for n in range(40)}
    nodes = "".join(f"- {{kind: Node, metadata: {{name: node{n}, labels: *shared}}}}\n" for n in range(2000))
    (found,) = documents.load(f"shared: &shared {shared}\nitems:\n{nodes}".encode(), "The file")
    assert [node["metadata"]["labels"] for node in found["items"]] == [shared] * 2000


def unguarded(file):
    """Any way to the library's readers, or to lightkube's, which calls them."""
    reads = re.compile(r"(\w+_)?(load|compose|parse|scan)(_all)?|loader|cyaml|\*").fullmatch
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            owner, name = node.value.id, node.attr
            if (owner == "yaml" and reads(name)) or (owner == "KubeConfig" and name in ("from_file", "from_env")):
                yield node.lineno
        elif isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "yaml":
            yield from (node.lineno for alias in node.names if reads(alias.name))
        elif isinstance(node, ast.Import):
            yield from (node.lineno for alias in node.names if alias.name == "yaml" and alias.asname)


def test_no_shipped_code_reads_yaml_past_the_guard():
    shipped = [file for top in ("plugins", "src") for file in (ROOT / top).rglob("*.py")]
    readers = [file for file in shipped if re.search("yaml|KubeConfig", file.read_text())]
    found = {str(file.relative_to(ROOT)) for file in readers if list(unguarded(file))}
    assert found == {"plugins/module_utils/base/safe_yaml.py"}
