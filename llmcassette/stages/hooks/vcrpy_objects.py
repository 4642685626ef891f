"""Our requests and responses as vcrpy's, and back.

vcrpy is imported only when needed, as it imports every HTTP client that is installed.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

from ...core.exchange import Sent
from ...errors import CassetteError
from ...messages.recording import Request, Response
from ...storage.formats import vcrpy_format

if TYPE_CHECKING:
    import vcr.request

VcrRequest: TypeAlias = "vcr.request.Request"
VcrResponse: TypeAlias = dict[str, Any]


def unsupported(library: str, name: str) -> CassetteError:
    """For a private name that we rely on."""
    return CassetteError(
        f"llmcassette cannot work with this release of {library}, which no longer has or uses {name}. "
        f"Upgrade llmcassette, or install an earlier {library}."
    )


def to_vcr(request: Request) -> VcrRequest:
    import vcr.request

    return vcr.request.Request(**vcrpy_format.request_to(request))


def from_vcr(request: VcrRequest) -> Request:
    return vcrpy_format.request_from(fields_of(request))


def fields_of(request: VcrRequest) -> dict[str, Any]:
    if not hasattr(request, "_to_dict"):
        raise unsupported("vcrpy", "Request._to_dict")
    return dict(request._to_dict())


def sent_to_vcr(sent: Sent) -> VcrRequest:
    import vcr.request

    return vcr.request.Request(sent.method, sent.url, sent.content or None, dict(sent.headers))


def for_hook(response: VcrResponse) -> VcrResponse:
    return response | {"headers": _AnyCase(response["headers"])}


def response_for_hook(response: Response) -> VcrResponse:
    return for_hook(vcrpy_format.response_to(response))


class _AnyCase(dict[str, list[str]]):
    """Headers under lower-case names, which answer to any case: vcrpy's own differs between clients and releases."""

    def __getitem__(self, name: str) -> list[str]:
        return super().__getitem__(name.lower())

    def __setitem__(self, name: str, values: list[str]) -> None:
        super().__setitem__(name.lower(), values)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name.lower())

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)

    def pop(self, name: str, *default: Any) -> Any:
        return super().pop(name.lower(), *default)
