"""The parts of a node."""
