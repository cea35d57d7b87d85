"""Installing the hub service on a server."""
