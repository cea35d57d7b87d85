"""How a node and the hub reach and trust each other."""
