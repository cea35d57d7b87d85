"""gpufleet-vm-cards.service: offers the cards that are lent to VMs, and changes cards' modes on demand."""
