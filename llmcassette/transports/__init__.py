"""How requests reach a session."""
