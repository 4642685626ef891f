"""vcrpy's filter options, carried out by vcrpy's own code and once per call.

vcrpy is imported only when needed, as it imports every HTTP client that is installed.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from ..matching.replay_queue import Predicate
from ..messages import capture, request_headers
from ..messages.recording import Break, Headers, Recording, Request
from ..scrub.secret_patterns import is_secret_header
from ..scrub.sensitive_data import SensitiveData
from ..storage.formats import vcrpy_format
from .options import VCRPY_FILTERS, Options


def to_vcr(request: Request) -> Any:
    import vcr.request

    return vcr.request.Request(**vcrpy_format.request_to(request))


def from_vcr(request: Any) -> Request:
    return vcrpy_format.request_from(request._to_dict())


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
        self._stores_headers = "headers" in options.match_on
        self._matchers = [matcher for matcher in options.match_on if callable(matcher)]
        self.accepts: Predicate | None = self._accepts if self._matchers else None

    def request(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> Request | None:
        if not self._config:
            return capture.capture_request(method, url, headers, content)
        import vcr.request

        sent = vcr.request.Request(method, url, content or None, dict(headers))
        filtered = self._config["before_record_request"](sent)
        if not filtered:
            return None
        request = from_vcr(filtered)
        headers = request.headers if self._stores_headers else request_headers.selected(request.headers, request.url)[0]
        kept = {name: value for name, value in headers.items() if not is_secret_header(name, value)}
        return replace(request, headers=kept)

    def recording(
        self, request: Request, status: int, reason: str | None, headers: Headers, content: bytes, error: Break | None
    ) -> Recording | None:
        response = {"status": {"code": status, "message": reason}, "headers": headers, "body": {"string": content}}
        filtered = self._config["before_record_response"](response) if self._config else response
        if filtered is None:
            return None
        recording = Recording(request, replace(vcrpy_format.response_from(request, filtered), error=error))
        return self._values_in(recording).hidden(recording) if self._sensitive else recording

    def sensitive_data(self) -> SensitiveData | None:
        """With the values that functions have worked out so far."""
        return SensitiveData([*self._pairs]) if self._pairs else None

    def restored(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        """With the values of `filter_sensitive_data` back in place of their placeholders."""
        return [self._values_in(each).restored(each) for each in recordings] if self._sensitive else recordings

    def _values_in(self, recording: Recording) -> SensitiveData:
        pairs = _usable(
            (name, value(to_vcr(recording.request), vcrpy_format.response_to(recording.response)))
            if callable(value)
            else (name, value)
            for name, value in self._sensitive
        )
        self._pairs.update(dict.fromkeys(pairs))
        return SensitiveData(pairs)

    def _accepts(self, live: Request, stored: Request) -> bool:
        import vcr.matchers

        pair = to_vcr(live), to_vcr(stored)
        return bool(vcr.matchers.requests_match(*pair, self._matchers))
