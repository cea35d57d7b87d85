"""The keeper: on each server, it makes the tunnel endpoint follow the registrations, and reports what works."""
