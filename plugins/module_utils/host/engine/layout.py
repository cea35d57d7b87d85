"""Where the runtime lives."""

HOME = "/opt/gpufleet"
CODE = f"{HOME}/lib"
VENV = f"{HOME}/venv"
PYTHON = f"{VENV}/bin/python"
RELEASE = f"{HOME}/release"
COMMAND = "/usr/local/bin/gpufleet"
SUDO_COMMAND = "/usr/bin/gpufleet"
