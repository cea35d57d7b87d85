import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    assert decode("keep: [Büro]\n".encode(encoding), "policy.yaml") == "keep: [Büro]\n"


def test_another_encoding_is_refused_with_the_fix():
    with pytest.raises(FleetError, match=r"policy\.yaml is not text .* Save it as UTF-8"):
        decode("keep: [Büro]\n".encode("latin-1"), "policy.yaml")
