"""Users, their keys and sessions, and the hub's own key."""
