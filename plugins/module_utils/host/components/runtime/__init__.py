"""gpufleet's own Python code on a host, with the environment that it runs in."""
