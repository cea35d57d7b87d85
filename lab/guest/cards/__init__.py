"""Stand-in cards: a PCI tree, the driver's state, and the commands that act on them in a lab host."""
