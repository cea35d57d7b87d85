"""The Kubernetes client and its watch."""
