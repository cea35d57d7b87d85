"""Choosing, installing and checking NVIDIA's driver."""
