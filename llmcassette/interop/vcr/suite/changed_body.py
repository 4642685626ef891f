"""How a request's body differs from the one that its answer was recorded for."""

from contextlib import suppress

from msgspec.structs import replace

from ....display.body_diff import as_they_count
from ....display.json_diff import ABSENT
from ....errors import CassetteError
from ....matching.request_key import Matcher, respelled_key
from ....messages import capture
from ....messages.recording import Request
from ....stages.hooks.vcrpy_objects import VcrRequest, from_vcr
from ..change import Change, changes_between, remark
from .cassette import SuiteCassette


def changes(cassette: SuiteCassette, sent: VcrRequest, position: int, matcher: Matcher) -> list[Change]:
    """Without secrets. What the suite's filters take out or replace is no change."""
    recorded, response = cassette.data[position]
    if (sent.body or None) == (recorded.body or None):
        return []
    try:
        old, new = (replace(from_vcr(each), url=sent.uri) for each in (recorded, sent))
        if _is_same(old, new, matcher):
            return []
        filtered = cassette.filter_request(sent)
        new = replace(from_vcr(filtered), url=sent.uri)
    except CassetteError:
        return [remark("the body is an object that cannot be compared")]
    if _is_same(old, new, matcher):
        return []
    with suppress(Exception):  # these hooks have never had to run during replay
        old, new = (
            replace(from_vcr(cassette.as_written((each, response))[0][0]), url=sent.uri)
            for each in (recorded, filtered)
        )
    credentials = cassette.credentials(sent)
    old, new = (cassette.secrets.request(each, credentials) for each in (old, new))
    if _is_same(old, new, matcher):
        return []
    if not old.json:
        return [remark("no body was recorded, but one was sent")]
    before, after = (matcher.comparable(each).get("body", ABSENT) for each in (old, new))
    found = changes_between(*as_they_count(before, after, new))
    return found or [remark(f"the body was recorded as {old.encoding}, and sent as {new.encoding}")]


def _is_same(old: Request, new: Request, matcher: Matcher) -> bool:
    if {old.encoding, new.encoding} == {"mapping", "form"}:
        old, new = (capture.as_form(each) if each.encoding == "mapping" else each for each in (old, new))
    before, after = matcher.key(old), matcher.key(new)
    return before == after or respelled_key(before, old) == respelled_key(after, new)
