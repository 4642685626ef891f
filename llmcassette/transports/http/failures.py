"""A client's exception as what happened on the network, whichever library raised it."""

from ...messages.recording import Break

_REFUSED = {"ConnectError", "ConnectionRefusedError", "NewConnectionError", "ClientConnectorError", "gaierror"}
_RESET = {"ConnectionError", "RemoteProtocolError", "ProtocolError", "ReadError", "WriteError", "ClientConnectionError"}
_CURL = {6: "refused", 7: "refused", 28: "unanswered", 52: "reset", 56: "reset"}


def is_cancellation(error: BaseException) -> bool:
    return type(error).__name__ in ("CancelledError", "Cancelled")  # asyncio's, Trio's


def before_headers(error: BaseException) -> Break | None:
    """None for what is no failure of the network, such as a malformed request."""
    if is_cancellation(error):
        return Break("cancelled")
    if isinstance(cause := getattr(error, "reason", None), Exception):  # urllib3, after its retries
        error = cause
    names = [kind.__name__ for kind in type(error).__mro__]
    # urllib3's NewConnectionError is a kind of timeout, and DSPy's ConnectTimeout a kind of ConnectError.
    for name in names:
        if "Timeout" in name:
            return Break("unanswered", names[0])
        if name in _REFUSED:
            return Break("refused", names[0])
        if name in _RESET or name == "HTTPStreamClosedError":
            return Break("reset", names[0])
        if name == "CurlError" and (kind := _CURL.get(getattr(error, "errno", 0))):
            return Break(kind, names[0])  # type: ignore[arg-type]
    return None


def builtin_error(error: Break) -> OSError:
    if error.kind == "refused":
        return ConnectionRefusedError(111, "Connection refused")
    return TimeoutError("timed out") if error.is_timeout else ConnectionResetError(104, "Connection reset by peer")
