"""The cluster's side of holds."""
