"""Stand-ins for NVIDIA's libraries, tools and package repositories."""
