"""Other recorders: converting and checking their files, and running their suites."""
