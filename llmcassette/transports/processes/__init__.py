"""Calls from other processes: Python workers, children behind the proxy, and the clients of `serve`."""
