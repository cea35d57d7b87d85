"""The driver's units and device nodes."""

UNIT = "gpufleet-nvidia.service"
PERSISTENCED = "nvidia-persistenced.service"
NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
