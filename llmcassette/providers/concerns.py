"""What a provider declares beside its endpoints, by concern. Paths are those of `json_paths`."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from msgspec import Struct, field

from .. import json_paths
from ..json_text import Json

KeyVariables = dict[str, tuple[str, ...]]  # the variables that an SDK needs, each with those that may stand in for it


class ErrorShape(Struct, frozen=True):
    """How its API refuses a call."""

    body: Callable[[int, str], Any]  # the JSON for this status and message
    headers: dict[str, str] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)  # what those headers say instead, by status
    longest_retry_wait: float = math.inf  # in seconds; told to wait longer, its SDK does not retry


class Keys(Struct, frozen=True):
    """The variables that get a placeholder."""

    variables: KeyVariables = field(default_factory=dict)
    by_path: dict[str, KeyVariables] = field(default_factory=dict)  # in their place
    # Beside them, where a regular expression is found in the host and path: for its other paths and its other clients.
    by_url: dict[str, KeyVariables] = field(default_factory=dict)
    on_import: bool = False  # whether test modules see placeholders too, which could change a `skipif`


class LoginFile(Struct, frozen=True):
    variable: str  # which names another place for it
    usual: str  # with `~`, or Windows' `%APPDATA%`
    within: str = ""  # if those two are folders


class Login(Struct, frozen=True):
    """Credentials that a client looks for only if it finds no key. Any one variable or file is a sign of them."""

    hidden_by: tuple[str, ...]  # those key variables
    variables: tuple[str, ...]
    files: tuple[LoginFile, ...] = ()
    serves_other_apis: bool = False  # whose clients read the same key variables


class SecretField(Struct, frozen=True):
    """One that an SDK calls sensitive, and whose name does not say so. It counts in requests and in replies."""

    url_path: str  # a regular expression for the end of the URL's path
    path: str
    prefix: str = ""  # of its value, which stays since the SDK acts on it


class Shared(Struct, frozen=True):
    """Gateways and clouds mix their providers' formats, so these apply at any host. Each field is a tuple."""

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        def joined(name: str) -> tuple[object, ...]:
            return tuple(dict.fromkeys(item for part in parts for item in getattr(part, name)))

        return cls(**{name: joined(name) for name in cls.__struct_fields__})


class Failures(Shared, frozen=True):
    # A bad key or an overload under a status that does not say so, as regular expressions. The first are looked for
    # in the codes and message of an LLM API's error, the second in the error code of any of this cloud's services.
    passing: tuple[str, ...] = ()
    passing_in_cloud: tuple[str, ...] = ()
    places: tuple[str, ...] = ()  # where a reply or a chunk holds an error, even under status 200
    retry_at_once: tuple[tuple[str, str], ...] = ()  # headers with which its SDK does not wait before it retries


class Credentials(Shared, frozen=True):
    logins: tuple[Login, ...] = ()
    token_urls: tuple[str, ...] = ()  # regular expressions for the host and path at which a login gets its token
    # Regular expressions that start with a literal character. A group that looks behind it is part of the key.
    key_shapes: tuple[str, ...] = ()
    account_headers: tuple[str, ...] = ()  # how its headers begin that name an organization or a project
    secret_fields: tuple[SecretField, ...] = ()
    secret_names: tuple[str, ...] = ()  # of fields and XML elements that hold a secret at any URL
    binary_secret_names: tuple[str, ...] = ()  # likewise, of fields that hold one in base64, which the SDK decodes
    content_names: tuple[str, ...] = ()  # of fields that hold none, although they or their own fields sound like it


class Effect(NamedTuple):
    """A sign that a model call does more than answer. It stands in the request, or in the answer to a stored prompt."""

    path: str
    what: str  # as in "this call may ..."
    value: str = ""  # a regular expression for a string there. Without one, whatever is not empty will do.

    def is_in(self, document: Json) -> bool:
        found = json_paths.values(document, self.path)
        return (
            any(isinstance(each, str) and re.fullmatch(self.value, each) for each in found)
            if self.value
            else any(found)
        )


class Fields(Shared, frozen=True):
    """The parts of requests and answers that matching and scrubbing must know."""

    stream_arguments: tuple[str, ...] = ()  # the fields and headers that only a streamed call has
    model_in_path: tuple[str, ...] = ()  # regular expressions whose group is the model's name
    server_tool_ids: tuple[str, ...] = ()  # how the ids of its server's own tool calls begin, which stay real
    logprobs: tuple[str, ...] = ()  # where an answer spells its text again
    tools: tuple[str, ...] = ()  # the top-level fields that define them
    previous_ids: tuple[str, ...] = ()  # where a request names the answer after which the server holds its conversation
    cache_keys: tuple[str, ...] = ()  # top-level fields that only steer the prompt cache
    cache_marks: tuple[str, ...] = ()  # fields, at any depth, that end what is to be cached
    upload_types: tuple[str, ...] = ()  # where its SDK puts the type that it has guessed for a file
    effects: tuple[Effect, ...] = ()
    indexes: tuple[str, ...] = ()  # fields that say which choice or block a chunk continues


class HeaderRules(Shared, frozen=True):
    """Regular expressions for the names of headers."""

    arguments: tuple[str, ...] = ()  # those in which its SDK sends a caller's arguments
    incidental: tuple[str, ...] = ()  # those that describe the client or the attempt, even among the above
    defaults: tuple[tuple[str, str], ...] = ()  # an argument's plain name, and a value or beta flag that says nothing
    response: tuple[str, ...] = ()  # those that its SDK acts on, or turns into fields
    request_ids: tuple[str, ...] = ()  # likewise, but new in every reply
    own_response: tuple[str, ...] = ()  # common names, kept only beside one of its own `request_ids`
    checksums: tuple[str, ...] = ()  # those that its SDK checks the body against


class Display(Shared, frozen=True):
    """For transcripts and diffs."""

    system_fields: tuple[str, ...] = ()
    prompt_fields: tuple[str, ...] = ()
    tool_names: tuple[str, ...] = ()
    tool_call_fields: tuple[str, ...] = ()  # within a message or a part of one
    tool_result_fields: tuple[str, ...] = ()
    attachments: tuple[str, ...] = ()
    finish_reasons: tuple[str, ...] = ()
    refusals: tuple[str, ...] = ()
    # What says nothing of an answer, or only follows from its wording: regular expressions for whole paths, written
    # without their positions in lists. One that ends in `type=name` is for a kind of block that `parts` reads.
    bookkeeping: tuple[str, ...] = ()
