---
# A lone server.
{}
