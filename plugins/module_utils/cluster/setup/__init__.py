"""The objects that gpufleet keeps in every cluster."""
