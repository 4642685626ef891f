"""The guard: it sees the connections that no patch has made, and has a `Watch` vet them."""
