"""Whether a request asks a model. Faults, scripts, budgets, mode `verify` and the guard all go by `kind_of`."""

from .. import providers
from ..providers.base import CallKind, Route
from . import mcp
from .recording import Request


def kind_of(request: Request, *, has_body: bool = True) -> CallKind:
    """Other services have paths like a provider's, so at any other host the body must confirm a model call.

    `has_body` is false for a request whose body has not been read. Then the path of an `Endpoint` is enough.
    """
    address = request.address
    endpoint, is_at_provider = address.endpoint, providers.is_model_host(address.host)
    if mcp.is_routine(request):
        return CallKind.HOUSEKEEPING
    if address.protocol in ("tool", "mcp"):
        return CallKind.OTHER
    if address.protocol == "websocket":
        socket, agent = endpoint and endpoint.socket, request.headers.get("user-agent", "")
        is_to_model = socket and (is_at_provider or socket.confirms(f"{request.url} {agent}"))
        return CallKind.MODEL_SOCKET if is_to_model else CallKind.OTHER
    routes = providers.routes_for(address.path)
    if request.method != "POST":
        return CallKind.HOUSEKEEPING if is_at_provider or endpoint or routes else CallKind.OTHER
    if endpoint and endpoint.asks_model:
        return CallKind.MODEL_CALL if not has_body or request.llm_endpoint else CallKind.OTHER
    for route in routes:
        if _is_taken(route, request, is_at_provider):
            return route.kind
    return CallKind.UNKNOWN_POST if is_at_provider else CallKind.OTHER


def _is_taken(route: Route, request: Request, is_at_provider: bool) -> bool:
    if not route.request_marks or (is_at_provider and not route.needs_marks):
        return True
    return request.has_fields(route.request_marks)
