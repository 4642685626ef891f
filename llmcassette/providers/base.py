"""What a provider's file declares. Paths are those of `json_paths`, within one response body or chunk."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Literal

from msgspec import Struct, field

from .. import json_paths, json_text
from ..json_text import Json, JsonObject
from .concerns import Credentials, Display, ErrorShape, Failures, Fields, HeaderRules, Keys
from .forms import AnswerShapes, Vector

Label = str | Callable[[Json, str | None], str | None] | None


class CallKind(Enum):
    """From the most guarded to the least."""

    MODEL_CALL = auto()
    STATEFUL_MODEL_CALL = auto()  # it also makes or changes something on the server, such as a video or a thread
    MODEL_SOCKET = auto()
    UNKNOWN_POST = auto()  # to a provider's host, so it is taken for a model call
    JOB = auto()  # it orders paid work for later, such as a batch or a tuning
    HOUSEKEEPING = auto()  # the rest of a provider's API: listings, files, settings and logins
    OTHER = auto()  # not known to be a provider's

    @property
    def asks_model(self) -> bool:
        return self not in (CallKind.JOB, CallKind.HOUSEKEEPING, CallKind.OTHER)


class Route(Struct, frozen=True):
    """The kind of a POST that no `Endpoint` takes for a model call. It does not affect matching or storing."""

    kind: CallKind
    paths: tuple[str, ...]  # regular expressions for the end of the URL's path, in which `{}` is one segment
    request_marks: tuple[str, ...] = ()  # as in `Endpoint`; without any, the path is enough at any host
    needs_marks: bool = False  # even at a provider's host, as only these fields set a model to work


class Part(Struct, frozen=True):
    """A piece of an answer. Pieces of one kind, choice and slot are joined."""

    kind: Literal["text", "reasoning", "tool_name", "tool_arguments"]
    text: Json
    slot: object = 0
    choice: object = 0


def tool_call(name: Json, arguments: Json, slot: object, choice: object = 0) -> tuple[Part, Part]:
    if arguments is not None and not isinstance(arguments, str):
        arguments = json_text.dumps(arguments).decode()
    return Part("tool_name", name, slot, choice), Part("tool_arguments", arguments, slot, choice)


def text_at(*paths: str) -> Callable[[Json], Iterable[Part]]:
    return lambda data: [Part("text", text) for text in json_paths.strings(data, *paths)]


class ToolIds(Struct, frozen=True):
    """Where a request names tool calls and their results: `items` is a path, the rest are paths within an item."""

    items: str
    calls: tuple[str, ...]
    results: tuple[str, ...]
    stateful: bool = False  # the server may hold the call, so a result without one keeps its id
    call_types: tuple[str, ...] = ()  # in an item whose `type` has one of these endings, `results` name a call


class Spellings(Struct, frozen=True):
    """Where the API defines two ways to write a request as one."""

    messages: tuple[str, ...] = ()  # messages and other objects in which a null field is an absent one
    texts: tuple[str, ...] = ()  # where a string is a list of one text part
    text_types: tuple[str, ...] = ("text",)  # of such a part
    prompt: str = ""  # a top-level field in which a string is a list of one message from the user
    # Paths, each with a value that says nothing, or a tuple of such. They go in this order, so a parent comes last.
    defaults: JsonObject = field(default_factory=dict)


def empty(*paths: str) -> JsonObject:
    """For `Spellings.defaults`: optional lists and objects, which ask for nothing if they are empty."""
    return dict.fromkeys(paths, ([], {}))


class Socket(Struct, frozen=True):
    """An API that is spoken over a WebSocket. The functions get the JSON of one frame."""

    confirms: Callable[[str], object]  # from the URL and the user agent, whether it is this API and no namesake
    ends_turn: Callable[[Json], object]
    audio: Callable[[Json], list[json_paths.Slot]] = lambda _: []  # base64, of which only the joined bytes count
    prompts: tuple[str, ...] = ()  # where a sent frame holds messages, for transcripts
    event_id: str = ""  # a field that a client may fill in anew on every run
    greeting: str = ""  # the type of the frame that the server sends unasked


def no_parts(_data: Json) -> Iterable[Part]:
    return ()


class Endpoint(Struct, frozen=True, eq=False):
    path: str  # a regular expression for the end of the URL's path
    # Other services have such paths too. On a host that is not a provider's, a request is this API's if it has all
    # the top-level fields of one entry, as in "model messages", and a reply if it has something at one of the paths.
    request_marks: tuple[str, ...] = ()
    reply_marks: tuple[str, ...] = ()
    label: Label = None  # `__type__` of a whole body; a function gets the data and the event name
    chunk_label: Label = None
    parts: Callable[[Json], Iterable[Part]] = no_parts
    # The count at the first of these paths that has one, plus one for each entry like "+path|other path".
    input_tokens: tuple[str, ...] = ()
    output_tokens: tuple[str, ...] = ()
    # From a body or chunk: the work that its counts leave out, each in the shape of a body with counts of its own.
    side_usage: Callable[[Json], list[JsonObject]] = lambda _: []

    # Volatile fields that `normalize` rewrites.
    ids: tuple[str, ...] = ()
    tool_call_ids: tuple[str, ...] = ()
    constants: JsonObject = field(default_factory=dict)
    # Fields that stay real, and do not make a re-recorded answer a new one.
    server_ids: tuple[str, ...] = ()  # later requests may quote these
    incidental: tuple[str, ...] = ()
    state_field: str = ""  # a request that sets this has the server keep the exchange, so all of its ids stay real

    socket: Socket | None = None
    asks_model: bool = True  # if not, a `Route` says what a POST to it is
    request_tool_ids: ToolIds | None = None
    # A top-level request field with this value says nothing.
    request_defaults: JsonObject = field(default_factory=lambda: {"stream": False})
    spellings: Spellings | None = None
    # From the JSON of a recorded request, of its answer, and of a request that is spelled otherwise: the answer for
    # that one, or None if it can stay. The flag forbids rounding.
    fit_answer: Callable[[json_text.Text, json_text.Text, json_text.Text, bool], Json] | None = None
    forms: AnswerShapes | None = None  # for scripted replies, and to make a stream of a whole reply or the reverse
    # From a request's body and model: an answer with these embeddings, or None if it asks for something else.
    embed: Callable[[JsonObject, str, Vector], JsonObject | None] | None = None

    @property
    def generates(self) -> bool:
        """Whether it may answer with a stream. Others answer with an object or a file."""
        return self.chunk_label is not None or self.parts is not no_parts


class Provider(Struct, frozen=True, eq=False):
    endpoints: tuple[Endpoint, ...]
    errors: ErrorShape
    routes: tuple[Route, ...] = ()
    hosts: dict[str, str] = field(default_factory=dict)  # each domain, with `*`, and the key variable it adds, if any
    keys: Keys = field(default_factory=Keys)
    failures: Failures = field(default_factory=Failures)
    credentials: Credentials = field(default_factory=Credentials)
    fields: Fields = field(default_factory=Fields)
    headers: HeaderRules = field(default_factory=HeaderRules)
    display: Display = field(default_factory=Display)
