"""The commands for a whole fleet."""
