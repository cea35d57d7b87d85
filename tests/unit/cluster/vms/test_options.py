import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import BadSetting
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.options import IMAGES, Options, named, rental

PRIVATE = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAA\n-----END OPENSSH PRIVATE KEY-----\n"


def test_the_defaults_follow_from_the_cards(key):
    found = Options.read({"ssh_keys": key, "gpu": " 2 "})
    assert (found.cpu, found.memory, found.disk, found.image) == (8, 16384, 65536, IMAGES["ubuntu-24.04"])
    assert found.driver


@pytest.mark.parametrize("form", ["{} me@host\r\n", "\ufeff{}\n", "  {}  ", "# mine\n\n{}\n{} again"])
def test_a_key_as_people_save_it_is_the_clean_key(key, form):
    assert named({"SSH-Keys": [form.format(key, key)]}) == {"ssh_keys": [key]}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"ssh_keys": PRIVATE}, "no public SSH key"),
        ({"ssh_keys": "command=x ssh-ed25519 AAAA"}, "no public SSH key"),
        ({"ssh_keys": " \n"}, "ssh_keys is missing"),
        ({"gpu": 0, "model": "a100"}, "yet a model"),
        ({"disk": "64"}, "with its unit"),
        ({"memory": "1M"}, "at least 128M"),
        ({"cpu": "0.5"}, "whole number"),
        ({"image": "windows"}, "ubuntu-24.04, debian-13"),
        ({"image": "file:///etc/shadow"}, "no known image"),
        ({"image": "https://me:hunter2@example.com/a.qcow2"}, "holds a login"),
        ({"dsik": "1G"}, "Did you mean disk"),
    ],
)
def test_a_bad_option_is_refused_without_repeating_a_secret(key, given, said):
    with pytest.raises(BadSetting, match=said) as refusal:
        Options.read({"ssh_keys": key, **given})
    assert not any(secret in str(refusal.value) for secret in ("b3BlbnNz", "hunter2"))


@pytest.mark.parametrize(
    ("typed", "seconds"), [(8, 28800), (8.0, 28800), (" 0.5 ", 1800), ("90M", 5400), ("2d", 172800)]
)
def test_hours(typed, seconds):
    assert rental(typed) == seconds


@pytest.mark.parametrize("typed", [0, -1, 721, "", "soon", "1,5", "nan", "1e9", True, "30s"])
def test_hours_that_are_none(typed):
    with pytest.raises(BadSetting, match="up to 720 hours"):
        rental(typed)
