"""Stand-ins for what cannot be had without real cards or the internet."""
