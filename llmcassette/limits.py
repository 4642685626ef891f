"""Limits on input, each well above real use. docs/reference/files.md states them to users."""

MIB = 1024 * 1024

FILE_BYTES = 512 * MIB
DECOMPRESSED_BYTES = 256 * MIB
NESTING = 200
# A recording wraps a body in a few more levels, and must stay readable.
BODY_NESTING = NESTING - 10
ALIAS_NODES = 1_000_000
ALIAS_BYTES = 64 * MIB
REFERENCED_BYTES = 128 * MIB  # that references add to one request, and to the memory that a file takes
ALL_REFERENCED_BYTES = 4096 * MIB  # that they add to all the requests of a file

# How much more is read of a response that the caller has left.
DRAIN_SECONDS = 20.0
DRAIN_BYTES = 16 * MIB

# How long a WebSocket's client may wait for a frame that the recording holds back, or does not have.
STALL_SECONDS = 4.0
CATCH_UP_SECONDS = 10.0  # for a server to say again what a recording has said in its place

SERVED_REQUEST_BYTES = 64 * MIB
IDLE_SECONDS = 600  # that our servers wait for a client
