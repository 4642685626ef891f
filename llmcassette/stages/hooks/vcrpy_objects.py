"""vcrpy's filter options, carried out by vcrpy's own code and once per call.

vcrpy is imported only when needed, as it imports every HTTP client that is installed.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from ...core.exchange import Head, LiveCall, Sent
from ...core.playlist import Predicate
from ...errors import CassetteError
from ...messages import capture, request_headers
from ...messages.recording import Break, Headers, Recording, Request
from ...options import VCRPY_FILTERS, Options
from ...scrub.secret_patterns import is_secret_header
from ...scrub.sensitive_data import SensitiveData
from ...storage.formats import vcrpy_format


def unsupported(library: str, name: str) -> CassetteError:
    """For a private name that we rely on."""
    return CassetteError(
        f"llmcassette cannot work with this release of {library}, which no longer has or uses {name}. "
        f"Upgrade llmcassette, or install an earlier {library}."
    )


def borrowed_paths(persister: Any) -> list[str]:
    """The other cassettes that pytest-recording's marker names."""
    if type(persister).__module__.startswith("pytest_recording") and not hasattr(persister, "extra_paths"):
        raise unsupported("pytest-recording", f"{type(persister).__name__}.extra_paths")
    return list(getattr(persister, "extra_paths", ()))


def to_vcr(request: Request) -> Any:
    import vcr.request

    return vcr.request.Request(**vcrpy_format.request_to(request))


def from_vcr(request: Any) -> Request:
    return vcrpy_format.request_from(fields_of(request))


def fields_of(request: Any) -> Any:
    if not hasattr(request, "_to_dict"):
        raise unsupported("vcrpy", "Request._to_dict")
    return request._to_dict()


def is_httpx(sent: Sent) -> bool:
    return hasattr(sent.headers, "multi_items")


def headers_of(sent: Sent) -> dict[str, str]:
    """In the caller's own case."""
    spelled = {name.lower(): name for name in sent.given.header_names}
    return {spelled.get(name, name): value for name, value in sent.headers.items()}


def release() -> tuple[int, ...]:
    import vcr

    return tuple(map(int, vcr.__version__.split(".")[:2]))


def live_response(sent: Sent | None, head: Head, plain: Headers, content: bytes) -> dict[str, Any]:
    """As vcrpy would give it to a hook: plain data, with names in the server's case, or in lower case from httpx."""
    is_lower = sent and is_httpx(sent) and release() >= (8, 2)
    spelled = {} if is_lower else {name.lower(): str(name) for name, _ in reversed(head.headers)}
    headers = {spelled.get(name, name): [*values] for name, values in plain.items()}
    return {"status": {"code": head.status, "message": head.reason}, "headers": headers, "body": {"string": content}}


def given_stored(hook: Callable[[Any, Any], Any], recording: Recording) -> Any:
    """Our files hold header names in lower case. A hook that fails on those gets the case that it may expect."""
    spellings: list[list[str]] = []
    tried = 0
    while True:
        response = vcrpy_format.response_to(recording.response)
        spellings = spellings or [[*response["headers"]], [*map(str.title, response["headers"])]]
        names, tried = spellings[tried], tried + 1
        response["headers"] = dict(zip(names, response["headers"].values(), strict=True))
        try:
            return hook(to_vcr(recording.request), response)
        except Exception as error:
            asked = str(error.args[0]) if isinstance(error, KeyError) and error.args else ""  # such as "ETag"
            if (respelled := [asked if each.lower() == asked.lower() else each for each in names]) not in spellings:
                spellings.append(respelled)
            if tried == len(spellings):
                raise


def _usable(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[str, str]]:
    return [(str(name), str(value)) for name, value in pairs if value not in (None, "") and name != ""]


class Filters:
    def __init__(self, options: Options) -> None:
        given = {name: getattr(options, name) for name in VCRPY_FILTERS if name != "filter_sensitive_data"}
        self._config: dict[str, Any] = {}
        if any(given.values()) or "headers" in options.match_on:
            import vcr

            self._config = vcr.VCR(**given).get_merged_config()
        self._sensitive = options.filter_sensitive_data
        self._pairs = dict.fromkeys(_usable(pair for pair in self._sensitive if not callable(pair[1])))
        self._has_hooks = bool(self._config) or any(callable(value) for _, value in self._sensitive)
        self._stores_headers = "headers" in options.match_on
        self._matchers = [matcher for matcher in options.match_on if callable(matcher)]
        self.accepts: Predicate | None = self._accepts if self._matchers else None

    def request(self, sent: Sent) -> Request | None:
        if not self._config:
            return capture.capture_request(*sent.parts)
        import vcr.request

        asked = vcr.request.Request(sent.method, sent.url, sent.content or None, headers_of(sent))
        filtered = self._config["before_record_request"](asked)
        if not filtered:
            return None
        request = from_vcr(filtered)
        headers = request.headers if self._stores_headers else request_headers.selected(request.headers, request.url)[0]
        kept = {name: value for name, value in headers.items() if not is_secret_header(name, value)}
        return replace(request, headers=kept)

    def recording(
        self, call: LiveCall, head: Head, headers: Headers, content: bytes, error: Break | None
    ) -> Recording | None:
        request, sent = call.request, call.sent if self._has_hooks else None
        response = live_response(sent, head, headers, content)
        filtered = self._config["before_record_response"](response) if self._config else response
        if filtered is None:
            return None
        recording = Recording(request, replace(vcrpy_format.response_from(request, filtered), error=error))
        if not self._sensitive:
            return recording

        def worked_out(function: Callable[[Any, Any], Any]) -> Any:
            asked = to_vcr(request)
            asked.headers = headers_of(sent) if sent else asked.headers  # we store only a few of them
            return function(asked, filtered)

        return self._values(worked_out).hidden(recording)

    def sensitive_data(self) -> SensitiveData | None:
        """With the values that functions have worked out so far."""
        return SensitiveData([*self._pairs]) if self._pairs else None

    def restored(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        """With the values of `filter_sensitive_data` back in place of their placeholders."""
        if not self._sensitive:
            return recordings
        return [self._values(partial(given_stored, recording=each)).restored(each) for each in recordings]

    def _values(self, worked_out: Callable[[Any], Any]) -> SensitiveData:
        pairs = _usable((name, worked_out(value) if callable(value) else value) for name, value in self._sensitive)
        self._pairs.update(dict.fromkeys(pairs))
        return SensitiveData(pairs)

    def _accepts(self, live: Request, stored: Request) -> bool:
        import vcr.matchers

        pair = to_vcr(live), to_vcr(stored)
        return bool(vcr.matchers.requests_match(*pair, self._matchers))
