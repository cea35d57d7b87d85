"""Installing k3s, and joining machines to it."""
