"""A request and its response, as values and as bytes. No I/O."""
