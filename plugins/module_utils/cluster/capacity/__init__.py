"""What a cluster has, what is in use and what a new pod could get. It serves any cluster with NVIDIA's labels."""
