"""OGX, whose schema ours extends: reading the recordings that it made, and writing those that it finds."""
