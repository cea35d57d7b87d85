"""Checks a live machine, from its PCI bus to its pods. Nothing here changes it."""
