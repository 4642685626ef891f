"""Our own HTTP servers, for clients in other processes: `serve`, and the proxy behind `cassette.env`."""
