"""A stand-in for NVIDIA's GPU Operator v26.7: its accounts, rights and placement. Its pods only sleep."""
