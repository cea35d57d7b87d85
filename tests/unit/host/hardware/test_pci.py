import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.pci_address import parse_address
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import BadSetting
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import find_gpus


def test_a_five_digit_domain_is_read_and_addresses_compare_whole(host, device):
    device("0000:c1:00.0")
    device("10001:80:05.0", "8086:352a", "060400")

    assert [gpu.address for gpu in find_gpus(host)] == [parse_address("00000000:C1:00.0")]
    assert parse_address("00010001:C1:00.0") == "10001:c1:00.0"
    assert parse_address(" c1:00.0\r\n") == "0000:c1:00.0"


def test_cards_are_in_bus_order(host, device):
    addresses = ["0000:41:00.0", "2000:00:00.0", "10000:01:00.0"]
    for address in addresses:
        device(address)

    assert [gpu.address for gpu in find_gpus(host)] == addresses


def test_an_address_that_yaml_read_as_a_number_is_refused():
    with pytest.raises(BadSetting, match="in quotes"):
        parse_address(2460.0)


@pytest.mark.parametrize("text", ["", "0000:41:00", "0000:41:20.0", "0000:41:00.8", "0000:41:00.0/..", "GPU-1"])
def test_other_text_is_no_address(text):
    with pytest.raises(BadSetting, match="lspci -D"):
        parse_address(text)


def test_virtual_functions_switches_and_other_makers_are_no_cards(host, device):
    device("0000:07:00.0", "10de:20b0", "030200")
    (device("0000:07:00.4", "10de:20b0", "030200") / "physfn").symlink_to("../0000:07:00.0")
    device("0000:c4:00.0", "10de:1af1", "068000")
    device("0000:03:00.0", "1a03:2000")

    assert [gpu.functions for gpu in find_gpus(host)] == [("0000:07:00.0",)]


def test_what_a_hypervisor_put_in_one_slot_is_not_one_card(host, device):
    device("0000:06:00.0")
    device("0000:06:00.1")
    device("0000:06:00.2", "1af4:1041", "020000")

    assert [gpu.functions for gpu in find_gpus(host)] == [("0000:06:00.0",), ("0000:06:00.1",)]


@pytest.mark.parametrize(
    ("driver", "mode"),
    [("nvidia", "nvidia"), ("vfio-pci", "vfio"), ("nvgrace_gpu_vfio_pci", "vfio"), ("nouveau", "none"), (None, "none")],
)
def test_the_mode_follows_the_driver(host, device, driver, mode):
    device("0000:41:00.0", driver=driver)

    assert find_gpus(host)[0].mode == mode
