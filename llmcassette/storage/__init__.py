"""Cassette files."""
