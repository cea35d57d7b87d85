"""All that goes to or comes from the API server."""
