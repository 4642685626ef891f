"""`filter_headers` and its like, the two `before_record` hooks, and functions in `match_on`.

vcrpy's own code carries them out, once for each call.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ...core.exchange import Answer, Exchange, Unwatched
from ...core.interfaces import Following, Layer, Transform
from ...core.problems import Problems
from ...matching.volatile_fields import volatile_values
from ...messages import request_headers
from ...messages.recording import Recording, Request
from ...options import Options
from ...scrub.secret_patterns import is_secret_header
from ...storage.formats import vcrpy_format
from .vcrpy_objects import for_hook, from_vcr, sent_to_vcr, to_vcr


class RequestFilters(Layer):
    """Those after it see the filtered request. One that a hook drops goes live."""

    def __init__(self, options: Options, problems: Problems) -> None:
        import vcr

        recorder = vcr.VCR(
            filter_headers=options.filter_headers,
            filter_query_parameters=options.filter_query_parameters,
            filter_post_data_parameters=options.filter_post_data_parameters,
            before_record_request=options.before_record_request,
        )
        self._filter, self._problems = recorder.get_merged_config()["before_record_request"], problems
        self._stores_all_headers = "headers" in options.match_on
        self._dropped = Unwatched(is_vetted=not options.block_network, is_ignored=True)

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        if exchange.sent.url.startswith("tool:"):
            return following(exchange)
        try:
            filtered = self._filter(sent_to_vcr(exchange.sent))
            if filtered:
                exchange.request = self._with_stored_headers(from_vcr(filtered))
        except Exception as error:  # an SDK would report it as a connection error
            self._problems.fail_with(error)
        return following(exchange) if filtered else self._dropped

    def _with_stored_headers(self, request: Request) -> Request:
        headers = request.headers
        if not self._stores_all_headers:
            headers = request_headers.selected(headers, request.url).stored
        return replace(
            request, headers={name: each for name, each in headers.items() if not is_secret_header(name, each)}
        )


class ResponseHooks(Transform):
    def __init__(self, options: Options) -> None:
        import vcr

        recorder = vcr.VCR(before_record_response=options.before_record_response)
        self._hook = recorder.get_merged_config()["before_record_response"]

    def stored(self, recording: Recording, exchange: Exchange) -> Recording | None:
        if recording.request.address.protocol == "tool":
            return recording
        assert exchange.received
        head, (headers, content) = exchange.received.head, exchange.received.decompressed()
        status = {"code": head.status, "message": head.reason}
        hooked = self._hook(for_hook({"status": status, "headers": headers, "body": {"string": content}}))
        if hooked is None:
            return None
        response = replace(vcrpy_format.response_from(recording.request, hooked), error=recording.response.error)
        filtered = replace(recording, response=response)
        exchange.checks_of_old.append(filtered_alike(recording, filtered))
        return filtered


def filtered_alike(raw: Recording, filtered: Recording) -> Callable[[Recording], bool]:
    """Gives a function that says whether an old recording with the same answer may stay in this one's place.

    Ids do not make an answer another. But one that holds an id which is now filtered must go, as when the filter was
    added after it was made.
    """

    def is_alike(old: Recording) -> bool:
        before, after, stored = (dict(volatile_values(each)) for each in (raw, filtered, old))
        touched = (place for place in before if before[place] != after.get(place))
        return not any(stored.get(place) and stored[place] != after.get(place) for place in touched)

    return is_alike


def accepted_by(matchers: Sequence[Callable[..., object]]) -> Callable[[Request, Request], bool]:
    import vcr.matchers

    def accepts(live: Request, recorded: Request) -> bool:
        is_tool = live.address.protocol == "tool"
        return is_tool or bool(vcr.matchers.requests_match(to_vcr(live), to_vcr(recorded), matchers))

    return accepts
