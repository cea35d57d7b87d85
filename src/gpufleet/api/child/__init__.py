"""Code that runs inside the ansible-playbook process. It imports nothing from gpufleet."""
