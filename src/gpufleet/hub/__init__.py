"""The hub service: registration and the REST API."""
