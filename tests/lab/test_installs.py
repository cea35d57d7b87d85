"""Each way of installing gpufleet provisions a machine that is both the server and a GPU node."""

import base64

import pytest
import yaml

from lab import paths, pods
from tests import installs

pytestmark = pytest.mark.slow

HOST = "solo"
WHEELHOUSE = "--no-index --find-links http://10.77.0.1/wheels/ --trusted-host 10.77.0.1"


@pytest.fixture
def solo(lab):
    with lab.borrowed([f"{HOST}=a100"]):
        inventory = yaml.safe_load(lab.inventory([HOST]).read_text())
        inventory["gpufleet_servers"]["hosts"] = {HOST: None}
        yield inventory


def runs_a_gpu_pod(lab):
    return pods.run(lab, "gpu", pods.spec("nvidia-smi -L", gpus=1), server=HOST).count("UUID: GPU-") == 1


@pytest.mark.parametrize("kind", ["tarball", "git"])
def test_the_collection_with_ansible_core_alone(lab, play, solo, tmp_path, kind):
    environment, program = installs.install(kind, tmp_path / kind)
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump(solo))
    run = play("site", tmp_path / "hosts.yml", "-vv", env=environment, program=program)
    assert f"{paths.CHECKOUT}/" not in run.output
    assert runs_a_gpu_pod(lab)


def test_the_wheel_on_the_machine_itself_with_the_single_inventory(lab, solo, tmp_path):
    wheel = installs.build_wheel(installs.ROOT, tmp_path)
    mirrors = {name: value for name, value in solo["all"]["vars"].items() if not name.startswith("ansible_")}
    lab.run(HOST, f"base64 -d >{wheel.name}", input=base64.b64encode(wheel.read_bytes()).decode())
    lab.run(HOST, "cat >hosts.yml", input=(paths.CHECKOUT / "inventories/single/hosts.yml").read_text())
    lab.run(HOST, "cat >mirrors.yml", input=yaml.safe_dump(mirrors))
    lab.run(HOST, "apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qqy install python3-venv")
    lab.run(HOST, f"python3 -m venv tools && tools/bin/pip install --no-compile {WHEELHOUSE} {wheel.name}")
    site = "LC_ALL=C.UTF-8 tools/bin/ansible-playbook -i hosts.yml -e @mirrors.yml gpufleet.core.site"
    lab.run(HOST, site, timeout=900)
    assert runs_a_gpu_pod(lab)
