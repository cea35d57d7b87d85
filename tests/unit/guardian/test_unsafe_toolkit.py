import pytest

from gpufleet.guardian.hardware.cdi import SpecFile
from gpufleet.guardian.hardware.cdi_spec import Entry

CARD, SPEC = Entry("GPU-a", "0000:07:00.0", 0), "/cdi/gpufleet.io-gpu.json"


@pytest.mark.parametrize("program", ["/usr/bin/nvidia-ctk", "/usr/bin/nvidia-cdi-hook"])
def test_a_downgrade_takes_the_spec_away_until_the_toolkit_is_safe_again(host, toolkit, until, program):
    toolkit.minors = {CARD.uuid: 0}
    spec = SpecFile(host, "/cdi", lambda: None)

    def install(version, condition):
        host.put(program, version, 0o755)
        host.on(f"{program} --version", f"NVIDIA version {version}")
        spec.inspect()
        until(lambda: spec.update("550.163.01", [CARD], True, 0) or condition())

    install("1.20.0", lambda: spec.coverage.minors)
    install("1.9.0", lambda: spec.coverage.left_out)
    assert "toolkit 1.9.0" in spec.coverage.problem
    assert not host.exists(SPEC)
    install("1.19.1", lambda: spec.coverage.minors)
    assert host.exists(SPEC)
