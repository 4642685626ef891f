"""WebSockets. A connection is one exchange, whose response holds the frames of both sides."""
