"""Finds the owner's use of a card, from the kernel's events and from /proc."""
