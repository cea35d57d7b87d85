"""Tests of cluster objects, on a real control plane with no hosts. Each file has one of its own."""

import os

import pytest

from lab.control_plane import ControlPlane


@pytest.fixture(scope="module")
def plane_options():
    """A file overrides this to pass arguments to ControlPlane."""
    return {}


@pytest.fixture(scope="module")
def plane(tmp_path_factory, plane_options):
    if os.geteuid() != 0:
        pytest.skip("the lab's cache, which holds Kubernetes, needs root")
    with ControlPlane(tmp_path_factory.mktemp("plane"), **plane_options) as started:
        yield started
