---
# A server and an agent, with neither a driver nor a guardian.
{}
