---
# A lone server with four A100s.
{}
