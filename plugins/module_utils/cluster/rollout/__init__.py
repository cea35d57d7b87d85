"""Rolling upgrades: the plan, each node's turn, and the gate."""
