"""Proves that each node runs GPU work, with probes that displace nobody."""
