"""The commands that share out cards."""
