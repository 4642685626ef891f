"""The option `stable_prefix`. A provider's prompt cache serves only a request that begins as an earlier one did."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby

from .. import json_paths, json_text, lazy_re
from ..core.interfaces import Layer
from ..core.problems import Problems
from ..display import passages
from ..display.answer_view import tidy_call
from ..display.json_diff import listing
from ..json_text import Json, JsonObject
from ..matching.spellings import respelled
from ..messages.recording import Recording
from ..providers import DISPLAY, FIELDS

_MOST_LINES = 3
_LONGEST_STOCK_ANSWER = 20  # characters. One such as "Yes" may stand in any history.
_THOUGHTS = lazy_re.compile(r"(?s)\A.*</think(?:ing)?>")  # which an agent may leave out of its history


class StablePrefix(Layer):
    def __init__(self, calls: Callable[[], Sequence[Recording]], problems: Problems) -> None:
        """`calls` gives those of this run, as they were sent."""
        self._calls, self._problems = calls, problems

    def check_end(self) -> None:
        turns = [_Turn(call) for call in self._calls() if _is_turn(call)]
        for position, turn in enumerate(turns):
            # Conversations may have had equal answers, so it is enough that it goes on with one of them.
            earlier = turn.continued(turns[:position])
            if earlier and not any(turn.start_like(each) == each.prefix_for(turn) for each in earlier):
                found = listing(earlier[0].prefix_for(turn), turn.start_like(earlier[0]))
                title = (
                    f"model call {position + 1} continues call {turns.index(earlier[0]) + 1}, but does not begin as "
                    "that did, so the provider's prompt cache cannot serve it. As [-before-]{+now+}:"
                )
                message = "\n  ".join([title, *found.lines[:_MOST_LINES]])
                return self._problems.fail_at_end(self._problems.without_secrets(message))


def _is_turn(call: Recording) -> bool:
    endpoint = call.request.llm_endpoint
    is_json = call.request.encoding == "json" and isinstance(call.request.body, dict)
    return bool(endpoint and endpoint.generates and is_json) and call.response.status < 400


class _Turn:
    def __init__(self, call: Recording) -> None:
        self._call, self._body = call, _without_cache_marks(call)
        said = passages.of_request(call.request)
        self.model, self.said, self._held = call.request.model, {*said}, [*_answers_in(said)]
        self.counts = Counter(self._held)

    @cached_property
    def answers(self) -> set[str]:
        """As a later request would hold them. Of a live call that we did not see, only the place is known."""
        if not self._call.response.status:
            return {_place_after(each) for each in passages.of_request(self._call.request)[-1:]}
        choices = self._call.choices
        texts = (text for each in choices for text in (each.text, _THOUGHTS.sub("", each.text)))
        calls = (_call(text) for each in choices for text in each.tool_calls)
        return {*map(_words, texts), *map(_words, calls)} - {""}

    @cached_property
    def ids(self) -> set[str]:
        return {*json_paths.strings(self._call.response.documents()[:1], "0.id", "0.response.id", "0.interaction.id")}

    @property
    def previous_id(self) -> str | None:
        """Of an answer after which the server holds the conversation."""
        return next(json_paths.strings(self._body, *FIELDS.previous_ids), None)

    def continued(self, earlier: Sequence["_Turn"]) -> list["_Turn"]:
        """Those whose answer is the last that this one holds, the latest first.

        An answer that the earlier request held just as often, as in an example, was not taken from it. Nor was a
        short one, if the two requests have nothing else in common. Another model has another cache.
        """
        if self.previous_id:
            return [turn for turn in earlier if self.previous_id in turn.ids and turn.model == self.model]
        for answer in reversed(self._held):
            givers = [each for each in reversed(earlier) if answer in each.answers]
            if len(answer) <= _LONGEST_STOCK_ANSWER:
                givers = [each for each in givers if not self.said.isdisjoint(each.said)]
            if turns := [each for each in givers if self.counts[answer] > each.counts[answer]]:
                return [each for each in turns if each.model == self.model]
        return []

    def prefix_for(self, later: "_Turn") -> JsonObject:
        names = (*FIELDS.tools, *DISPLAY.system_fields, *(() if later.previous_id else DISPLAY.prompt_fields))
        prefix = {name: self._body[name] for name in names if self._body.get(name)}
        for name in prefix.keys() & DISPLAY.prompt_fields:
            if json_paths.first(prefix[name][-1:], "0.role") == "assistant":  # the start of its own answer
                prefix[name] = prefix[name][:-1]
        return prefix

    def start_like(self, earlier: "_Turn") -> JsonObject:
        """With as many messages as the earlier one had."""
        prefix = earlier.prefix_for(self)
        start = {name: self._body[name] for name in (*FIELDS.tools, *DISPLAY.system_fields) if self._body.get(name)}
        return start | {
            name: self._body.get(name, [])[: len(prefix[name])] for name in prefix.keys() & DISPLAY.prompt_fields
        }


def _answers_in(said: Sequence[passages.Passage]) -> Iterator[str]:
    before = None
    for role, group in groupby(said, lambda passage: passage.role):
        run = [*group]
        if role in ("assistant", "tool call") and before:
            yield _place_after(before)
        if role == "assistant":
            yield _words("".join(each.text for each in run))
        elif role == "tool call":
            yield from (_words(_call(each.text)) for each in run)
        before = before if role == "reasoning" else run[-1]


def _place_after(passage: passages.Passage) -> str:
    return f"after {passage}"


def _call(text: str) -> str:
    """Empty arguments may be left out."""
    return tidy_call(text).replace("({})", "()")


def _words(text: str) -> str:
    return "".join(text.split())


def _with_order_of_properties(value: Json) -> Json:
    """A model reads a schema's properties in their order, which a comparison of JSON would pass over."""
    if isinstance(value, list):
        return [*map(_with_order_of_properties, value)]
    if not isinstance(value, dict):
        return value
    order = {"order_of_properties": " ".join(found)} if isinstance(found := value.get("properties"), dict) else {}
    return {name: _with_order_of_properties(item) for name, item in value.items()} | order


def _without_cache_marks(call: Recording) -> JsonObject:
    """In its plainest spelling, since a text must be spelled as a list to carry a mark."""

    def unmarked(value: Json) -> Json:
        if isinstance(value, dict):
            return {name: unmarked(item) for name, item in value.items() if name not in FIELDS.cache_marks}
        if isinstance(value, list):
            is_mark = [isinstance(item, dict) and item and item.keys() <= {*FIELDS.cache_marks} for item in value]
            return [unmarked(item) for item, skip in zip(value, is_mark, strict=True) if not skip]
        return value

    body: JsonObject = unmarked(call.request.body)
    body |= {name: _with_order_of_properties(body[name]) for name in body.keys() & FIELDS.tools}
    endpoint = call.request.address.endpoint
    if endpoint and endpoint.spellings:
        body = json_text.loads(respelled(json_text.canonical(body), endpoint.spellings))
    return body | {
        name: [body[name]] for name in body.keys() & DISPLAY.prompt_fields if not isinstance(body[name], list)
    }
