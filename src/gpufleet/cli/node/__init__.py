"""`gpufleet node`."""
