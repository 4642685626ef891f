"""What a tool returns or raises comes back as it was, or is refused while it is recorded."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import json
import math
import subprocess
import sys
import threading
import types
import urllib.error
import urllib.request
import uuid
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import httpx
import jsonschema
import pydantic
import pytest
import requests
from fake import as_json
from helpers import KEY, ROOT, python, stored

import llmcassette
from llmcassette import CassetteError, tool, use

Item = TypeVar("Item")
made = []  # by constructors and validators


class Seat(enum.Enum):
    AISLE = 1


class Right(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: tuple


@dataclasses.dataclass(frozen=True, slots=True)
class Leg:
    seat: Seat


@dataclasses.dataclass
class Ticket:
    id: object
    legs: tuple = ()

    def __post_init__(self):
        made.append(self)
        self.label = f"ticket {self.id}"

    @functools.cached_property
    def lock(self):
        return threading.Lock()


class Page(pydantic.BaseModel, Generic[Item], extra="allow"):
    items: list[Item] = pydantic.Field(alias="Items")
    link: pydantic.HttpUrl | None = None
    at: datetime | None = None
    _cursor: str = "start"


class Account(pydantic.BaseModel):
    key: str = pydantic.Field(pattern="^sk-")
    secret: pydantic.SecretStr


class Declined(Exception):
    def __init__(self, code, *, card):
        super().__init__(f"card {card} is declined")
        made.append(self)
        self.code = code


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


def giving(value):
    """A tool whose body runs only once."""
    values = [value]

    @tool
    def give():
        if isinstance(values[0], BaseException):
            raise values.pop()
        return values.pop()

    return give


def replayed(path, value, **options):
    give = giving(value)
    with use(path, **options):
        assert give() is value or isinstance(value, Page)  # its time zone may print otherwise
    with use(path, **options):
        return give()


def raised_again(path, error):
    give = giving(error)
    for _ in range(2):
        with use(path):
            try:
                give()
            except type(error) as caught:
                raised = caught
    assert raised is not error
    return raised


VALUES = [
    None,
    "line\u2028\ud800\0",
    [1, 1.0, True, -0.0, 1e22, 2**80, math.inf],
    {"b": 1, "a": {"$ref": "#"}, "__data__": None},
    {"$type": "tuple", "value": [1]},
    {1: "a", (2, 3): "b", None: {"1": 2}},
    ((), (1, [2])),
    [{1}, frozenset({(1, 2)}), set()],
    [b"text", b"\xff\0", bytearray(b"a"), b""],
    [date(2024, 2, 29), time(1, 2), timedelta(days=-1, microseconds=1), datetime(2024, 1, 1, 1, tzinfo=UTC)],
    datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"), fold=1),
    [uuid.UUID(int=7), Path("a/b"), PureWindowsPath("c:/a"), Decimal("1.10"), 1 + 2j],
    [collections.Counter("aab"), collections.OrderedDict(b=1, a=2), collections.deque([1])],
    [Seat.AISLE, Right.READ | Right.WRITE, Right(0), Point(1, (2,))],
    Ticket(uuid.UUID(int=1), (Leg(Seat.AISLE),)),
    Page[Leg](Items=[Leg(Seat.AISLE)], link="https://example.com/a", more=(1,)),
    pydantic.RootModel[list[int]]([1]),
    [collections.defaultdict(list, a=[1]), collections.defaultdict(None, {1: 2}), types.SimpleNamespace(a=(1,))],
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: ascii(value)[:30])
def test_a_result_comes_back_equal_and_of_the_same_types(path, value):
    before = len(made)
    back = replayed(path, value)
    assert back == value and type(back) is type(value) and repr(back) == repr(value)
    assert len(made) == before
    jsonschema.validate(stored(path), json.loads((ROOT / "llmcassette/cassette.schema.json").read_text()))


def test_a_model_keeps_what_its_repr_does_not_show(path):
    page = Page[int](Items=[1], at="2024-01-01T00:00:00+01:00")
    page._cursor = "next"
    back = replayed(path, page)
    assert (back, back._cursor, back.model_fields_set) == (page, "next", {"items", "at"})


def test_a_dataclass_keeps_its_other_attributes_but_not_its_caches(path):
    ticket = Ticket(7)
    assert ticket.lock
    assert replayed(path, ticket).label == "ticket 7"
    expected = {"$type": f"{__name__}:Ticket", "id": 7, "legs": {"$type": "tuple", "value": []}, "label": "ticket 7"}
    assert stored(path)[0]["response"]["body"]["__data__"] == {"returned": expected}


def test_a_value_that_would_print_otherwise_is_given_to_the_recording_run_as_to_a_replay(path):
    give, printed = giving({"at": pydantic.TypeAdapter(datetime).validate_python("2024-01-01T00:00:00Z")}), []
    for _ in range(2):
        with use(path):
            printed.append(repr(give()))
    assert printed == [repr({"at": datetime(2024, 1, 1, tzinfo=UTC)})] * 2


def test_a_finished_process(path):
    back = replayed(path, subprocess.CompletedProcess(["ls"], 0, b"a"))
    assert repr(back) == "CompletedProcess(args=['ls'], returncode=0, stdout=b'a')"


def test_a_generic_model_that_only_the_tools_body_has_parametrized(path):
    give = giving(Page[int](Items=[]))
    with use(path):
        give()
    path.write_text(path.read_text().replace("Page[int]", "Page[dict[str, Seat]]"))
    with use(path):
        assert type(give()) is Page[dict[str, Seat]]


def test_the_error_of_urlopen_can_be_read_in_both_runs(path, server):
    server.routes["/a"] = as_json({"why": "gone"}, 404)
    fetch = tool(lambda: urllib.request.urlopen(f"{server.url}/a"))
    for _ in range(2):
        with use(path), pytest.raises(urllib.error.HTTPError, match="404") as raised:
            fetch()
        with raised.value as error:
            assert (json.load(error), error.headers["Content-Type"]) == ({"why": "gone"}, "application/json")
    assert len(server.seen) == 1


def test_nan(path):
    assert math.isnan(replayed(path, math.nan))


def test_a_frozen_clock(path):
    """In a process of its own, since freezegun reads each attribute of each loaded module, lazy ones too."""
    script = f"""
import datetime, freezegun, llmcassette
now = llmcassette.tool(lambda: datetime.datetime.now())
for day in ("2024-01-01", "2025-02-02"):
    with freezegun.freeze_time(day), llmcassette.use({str(path)!r}):
        print(now().date())"""
    done = python("-c", script)
    assert done.stdout.split() == ["2024-01-01"] * 2, done.stderr


def test_numpy(path):
    numpy = pytest.importorskip("numpy")
    arrays = [
        numpy.array([[0.1, numpy.nan]], "float32"),
        numpy.zeros((0, 3), "uint8"),
        numpy.array(True),
        numpy.array(["a", "bc"]),
        numpy.array([1j]),
        numpy.array(["2024-01-01", "NaT"], "datetime64[ns]"),
        numpy.float64(0.1),
        numpy.int16(3),
    ]
    for back, array in zip(replayed(path, arrays), arrays, strict=True):
        assert type(back) is type(array)
        numpy.testing.assert_array_equal(back, array, strict=True)


def test_a_class_that_is_defined_in_a_function_is_that_of_this_run(path):
    def run():
        @dataclasses.dataclass
        class Local:
            id: int

        @tool
        def make() -> Local:
            return Local(1)

        with use(path):
            assert make() == Local(1)

    run()
    run()


def test_a_class_that_has_moved_is_found_by_the_annotation(path):
    @tool
    def make() -> list[Leg]:
        return [Leg(Seat.AISLE)]

    with use(path):
        make()
    path.write_text(path.read_text().replace(f"{__name__}:Leg", "old:Leg").replace(f"{__name__}:Seat", "old:Seat"))
    with use(path) as cassette:
        assert make() == [Leg(Seat.AISLE)] and cassette.play_count == 1


def test_a_scrubbed_result_still_comes_back(path):
    back = replayed(path, Account(key=KEY, secret="hunter2"))
    assert (back.key, back.secret.get_secret_value()) == ("llmcassette-redacted",) * 2
    assert "hunter2" not in path.read_text()


def test_bound_values_come_back_as_this_runs(path, tmp_path):
    @tool
    def save(id: uuid.UUID, folder: Path):
        return Ticket(id), folder / "a.txt"

    for name in ("first", "second"):
        id_, folder = uuid.uuid4(), tmp_path / name
        with use(path, bind=[llmcassette.UUID, ("folder", str(folder))]) as cassette:
            assert save(id_, folder) == (Ticket(id_), folder / "a.txt")
    assert cassette.play_count == 1


def caught(action):
    try:
        action()
    except Exception as error:
        return error


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        Declined(402, card="visa"),
        Frozen(7),
        caught(lambda: open("/no/such/file")),  # noqa: SIM115
        caught(lambda: b"\xff".decode()),
        caught(lambda: json.loads("{")),
        caught(lambda: threading.Lock().missing),
        TimeoutError(),
        SystemExit(2),
        caught(lambda: Decimal("x")),
        caught(lambda: Account(key="a")),
        ExceptionGroup("both", [ValueError(1), Declined(1, card="c")]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_comes_back_as_its_own_class(path, error):
    before = len(made)
    back = raised_again(path, error)
    assert (type(back), str(back), repr(back), vars(back)) == (type(error), str(error), repr(error), vars(error))
    assert getattr(back, "errno", None) == getattr(error, "errno", None) and len(made) == before


@pytest.mark.parametrize("library", [httpx, requests])
def test_the_error_of_raise_for_status(path, server, library):
    server.routes["/a"] = as_json({"why": "gone"}, 404)
    response = library.get(f"{server.url}/a", headers={"x-private": "hush"})
    back = raised_again(path, caught(response.raise_for_status))
    assert (back.response.status_code, back.response.json()) == (404, {"why": "gone"})
    assert str(back.request.url) == f"{server.url}/a"
    assert "hush" not in path.read_text() and "cookie" not in path.read_text()


def holding_itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (object(), "a object is not plain data"),
        (Ticket(threading.Lock()), r"lock is not plain data \(in Ticket.id\)"),
        (collections.defaultdict(lambda: 1), "collections.defaultdict"),
        (iter([1]), "list_iterator"),
        (holding_itself(), "holds itself"),
    ],
    ids=["object", "field", "subclass", "iterator", "cycle"],
)
def test_what_cannot_come_back_fails_the_block_even_if_it_is_swallowed(path, value, words):
    with pytest.raises(CassetteError, match=f"{words}.*annotate"), use(path), suppress(Exception):
        giving(value)()
    assert not path.exists()


def test_the_tools_own_error_stays_in_the_chain(path):
    error = ValueError(threading.Lock())
    with pytest.raises(CassetteError, match="the ValueError that it raised cannot be stored") as caught, use(path):
        giving(error)()
    assert caught.value.__cause__ is error


@pytest.mark.parametrize(
    ("event", "words"),
    [
        ({"returned": {"$type": "this:Zen"}}, "this:Zen is not loaded"),
        ({"returned": {"$type": "builtins:print", "args": ["a"]}}, "not loaded"),
        ({"returned": {"$type": "threading:Thread"}}, "Thread is no dataclass"),
        ({"raised": {"$type": "builtins:KeyboardInterrupt", "args": []}}, "KeyboardInterrupt is no dataclass"),
        ({"returned": {"$type": f"{__name__}:Ticket", "id": 1}}, "has the field 'legs'"),
        ({"returned": {"$type": "ndarray", "dtype": "V8", "value": []}}, "dtype|numpy"),
        ({"raised": "text"}, "says 'raised' of a str"),
        ([], "not an object with one key"),
    ],
)
def test_nothing_that_a_file_names_is_imported_or_called(path, event, words):
    give = giving(1)
    with use(path):
        give()
    (recording,) = stored(path)
    recording["response"]["body"]["__data__"] = event
    path.write_text(json.dumps(recording))
    with pytest.raises(CassetteError, match=words), use(path):
        give()
    assert "this" not in sys.modules
