"""Patching one machine's operating system, and seeing that its cards outlive that."""
