"""A machine's side of its registration with the hub."""
