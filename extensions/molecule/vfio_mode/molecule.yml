---
# A box of A100s with a driver. tests/slow/vms switches cards in a cluster.
{}
