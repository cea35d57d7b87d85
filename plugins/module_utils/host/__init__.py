"""Decisions about one machine. They need only the standard library of Python 3.9."""
