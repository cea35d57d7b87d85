"""The reverse SSH tunnel: its endpoint on the servers, and its client and login on every node."""
