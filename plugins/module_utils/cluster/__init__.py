"""Decisions about cluster objects."""
