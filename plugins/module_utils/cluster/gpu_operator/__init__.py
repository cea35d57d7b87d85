"""NVIDIA's GPU Operator, on chosen nodes and in place of the guardian."""
