"""Codecs between bytes and chunks. Each `decode` returns None for bytes that it cannot represent."""
