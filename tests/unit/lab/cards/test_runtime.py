"""The stand-in runtime must leak as upstream's does, or no isolation test could fail."""

import pytest

from lab.guest.cards.commands.nvidia_container_runtime import requested

STRICT = {"accept-nvidia-visible-devices-envvar-when-unprivileged": False}


@pytest.mark.parametrize(
    ("values", "capabilities", "config", "expected"),
    [
        (["all"], [], {}, ["all"]),
        (["0, 1"], [], {}, ["0", "1"]),
        ([], [], {}, []),
        (["all", "void"], [], {}, []),
        (["all"], [], STRICT, []),
        (["all"], ["CAP_SYS_ADMIN"], STRICT, ["all"]),
    ],
)
def test_the_container_chooses_its_own_cards(values, capabilities, config, expected):
    environment = [f"NVIDIA_VISIBLE_DEVICES={value}" for value in values]
    container = {"process": {"env": environment, "capabilities": {"bounding": capabilities}}}
    assert requested(container, config) == expected
