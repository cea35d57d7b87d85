"""Pools, reservations and the taint."""
