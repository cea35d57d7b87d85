"""Reservations of single cards."""
