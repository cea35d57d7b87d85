"""Signing in, and what each person has."""
