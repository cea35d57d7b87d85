"""The worker: what needs wider rights than the hub has. It listens on no port."""
