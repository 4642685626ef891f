"""One open cassette, and each request's fate."""
