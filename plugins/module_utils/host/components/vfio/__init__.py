"""The switch of cards between the NVIDIA driver and vfio-pci."""
