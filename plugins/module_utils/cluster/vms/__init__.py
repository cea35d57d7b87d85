"""Members' rented VMs."""
