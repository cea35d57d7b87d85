"""Upgrading one machine, and taking that back."""
