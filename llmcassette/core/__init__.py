"""What every cassette does, whatever its options and clients. Start with `session.py`."""
