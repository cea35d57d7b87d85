---
# A lone server, which is both ends of its own tunnel.
{}
