"""The cards as the PCI bus and NVML show them, their health, and their CDI spec."""
