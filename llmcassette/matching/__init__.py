"""When two calls are the same call."""
