"""Test hosts and stand-ins. Never shipped."""
