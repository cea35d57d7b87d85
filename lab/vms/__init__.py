"""What it takes to boot VMs in the lab. Nothing here is built until a test asks for it."""
