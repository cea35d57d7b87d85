"""Admitting machines to the cluster, and removing them."""
