"""What is done to a whole node, from its preflight to its uninstall."""
