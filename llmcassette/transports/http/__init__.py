"""HTTP: what all client patches and our own servers share."""
