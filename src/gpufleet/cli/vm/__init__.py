"""`gpufleet vm`."""
