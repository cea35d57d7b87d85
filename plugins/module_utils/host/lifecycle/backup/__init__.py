"""Saving the cluster in one file, and bringing it back."""
