"""vcrpy's filter options, carried out by vcrpy's own code and once per call.

vcrpy is imported only when needed, as it imports every HTTP client that is installed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from ..matching.replay_queue import Predicate
from ..messages.recording import Break, Headers, Recording, Request
from ..scrub.replace_text import Rewriter, literals
from ..scrub.secret_patterns import is_secret_header
from ..storage.formats import vcrpy_format
from .options import VCRPY_FILTERS, Options


def to_vcr(request: Request) -> Any:
    import vcr.request

    return vcr.request.Request(**vcrpy_format.request_to(request))


def from_vcr(request: Any) -> Request:
    return vcrpy_format.request_from(request._to_dict())


class Filters:
    def __init__(self, options: Options) -> None:
        import vcr

        self._vcr = vcr
        given = {name: getattr(options, name) for name in VCRPY_FILTERS if name != "filter_sensitive_data"}
        config = vcr.VCR(**given).get_merged_config()
        self._before_request = config["before_record_request"]
        self._before_response = config["before_record_response"]
        self._sensitive = options.filter_sensitive_data
        self._stores_headers = "headers" in options.match_on
        self._matchers = [matcher for matcher in options.match_on if callable(matcher)]
        self.accepts: Predicate | None = self._accepts if self._matchers else None

    def request(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> Request | None:
        filtered = self._before_request(self._vcr.request.Request(method, url, content or None, dict(headers)))
        if not filtered:
            return None
        request = from_vcr(filtered)
        headers = request.headers if self._stores_headers else {}
        kept = {name: value for name, value in headers.items() if not is_secret_header(name, value)}
        return replace(request, headers=kept)

    def recording(
        self, request: Request, status: int, reason: str | None, headers: Headers, content: bytes, error: Break | None
    ) -> Recording | None:
        response = {"status": {"code": status, "message": reason}, "headers": headers, "body": {"string": content}}
        filtered = self._before_response(response)
        if filtered is None:
            return None
        recording = Recording(request, replace(vcrpy_format.response_from(request, filtered), error=error))
        return self._rewritten(recording, {value: name for name, value in self._values(recording).items()})

    def hidden_request(self, request: Request) -> Request:
        """For messages. Values that are worked out from a response cannot be known yet."""
        values = {str(value): str(name) for name, value in self._sensitive if value and not callable(value)}
        return Rewriter(literals(values)).request(request)

    def restored(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        """With the values of `filter_sensitive_data` back in place of their placeholders."""
        return [self._rewritten(each, self._values(each)) for each in recordings] if self._sensitive else recordings

    def _values(self, recording: Recording) -> dict[str, str]:
        values = {}
        for placeholder, value in self._sensitive:
            if callable(value):
                value = value(to_vcr(recording.request), vcrpy_format.response_to(recording.response))
            if value not in (None, "") and placeholder != "":
                values[str(placeholder)] = str(value)
        return values

    @staticmethod
    def _rewritten(recording: Recording, replacements: dict[str, str]) -> Recording:
        rewriter = Rewriter(literals(replacements))
        request, *aliases = map(rewriter.request, (recording.request, *recording.aliases))
        response = rewriter.response(recording.response)
        return replace(recording, request=request, aliases=tuple(aliases), response=response)

    def _accepts(self, live: Request, stored: Request) -> bool:
        pair = to_vcr(live), to_vcr(stored)
        return bool(self._vcr.matchers.requests_match(*pair, self._matchers))
