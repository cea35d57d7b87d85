"""Members' jobs, their data, and their VMs."""
