"""A file holds each large part of its requests once, and everything above it sees whole requests."""

import base64
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from helpers import KEY, ROOT, command, python, stored
from hypothesis import given, settings
from hypothesis import strategies as st
from long_turns import TOOLS, URL, bodies_in, client, said, send, turns
from msgspec.structs import replace
from strategies import captured, seeded, values

import llmcassette
from llmcassette import CassetteError, limits
from llmcassette.storage.formats import reader, writer
from llmcassette.storage.formats.whole_file import data_of, identity_of
from llmcassette.storage.location import Location

SCHEMA = json.loads((ROOT / "llmcassette" / "cassette.schema.json").read_bytes())
IMAGE = base64.b64encode(b"\x89PNG" + random.Random(0).randbytes(3000)).decode()


def with_image(text, **more):
    return {"role": "user", "content": [{"type": "image", "source": {"data": IMAGE}, **more}, {"text": text}]}


def write(path, document):
    path.write_text(json.dumps(document, indent=2))


def recordings_of(bodies, test_id="a::b", format=3):
    made = (captured(URL, json.dumps(each).encode(), "text/plain", b"%d" % (n % 3)) for n, each in enumerate(bodies))
    return [replace(each, test_id=test_id, format=format) for each in made]


def test_a_conversation_is_stored_once_and_replays(path):
    bodies = turns(6)
    assert [each.request.body for each in send(path, bodies).recordings] == bodies
    text, document = path.read_bytes(), stored(path)
    assert (text.count(b"weather 3 ."), text.count(b"tool1"), text.count(b"You are terse.")) == (1, 1, 1)
    assert document[3]["request"]["body"] == {
        "model": "m",
        "messages": [
            {"__same_as__": document[2]["known_as"], "at": "body.messages[1-6 of 6]"},
            *bodies[3]["messages"][6:],
        ],
        "tools": {"__same_as__": document[0]["known_as"], "at": "body.tools"},
    }
    jsonschema.validate(document, SCHEMA)
    cassette = send(path, bodies[::-1], record_mode="none")
    assert cassette.all_played and [each.request.body for each in cassette.calls] == bodies[::-1]
    assert bodies_in(path) == bodies and path.read_bytes() == text
    with pytest.raises(llmcassette.CassetteMiss, match=r"recording 4 of 6(.|\n)*terse"):
        send(path, turns(4, system="You are kind.")[3:], record_mode="none")


HISTORY = [said(f"turn {n}") for n in range(12)]


def transcript(count, topic="weather"):
    """As a model's chat template or a ReAct agent writes it. The first three lines are the same for any topic."""
    lines = (f"{topic if n > 2 else 'règle'} {n} ".ljust(400, ".") for n in range(count))
    return "".join(f"{line}\r\n" for line in lines) + "Assistant:"


SHAPES = {
    "a sliding window": [{"messages": [HISTORY[0], *HISTORY[n : n + 4]]} for n in range(1, 8)],
    "interleaved": [body for pair in zip(turns(4), turns(4, "news"), strict=True) for body in pair],
    "cache marks that move": [
        {"messages": [*HISTORY[:n], HISTORY[n] | {"cache_control": {"type": "ephemeral"}}]} for n in range(3, 9)
    ],
    "an image whose mark moves": [{"messages": [with_image("a", mark=1)]}, {"messages": [with_image("a"), said("b")]}],
    "an image in unrelated requests": [{"messages": [with_image(text)]} for text in "abc"],
    "a nested history": [{"input": {"state": {"contents": HISTORY[:n]}}} for n in range(3, 9)],
    "a history in one string": [{"prompt": transcript(n)} for n in range(3, 9)],
    "a history in one message": [{"messages": [HISTORY[11], said(transcript(n))]} for n in range(3, 9)],
    "strings that take turns": [{"prompt": transcript(n, f"t{topic}")} for n in range(4, 8) for topic in range(20)],
    "our own syntax": [{"messages": HISTORY[:n], "x": {"__same_as__": "a", "at": "body"}} for n in range(3, 6)],
    "names that no path has": [{"a.b[": HISTORY[:4], "messages": HISTORY[4:n]} for n in range(5, 6)] * 2,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_large_text_is_written_once(path, shape):
    send(path, SHAPES[shape])
    texts = re.findall(r'(?:"|\\n)([^"\n\\]{400,})', path.read_text())
    assert len(texts) == len({*texts}) > 0
    assert bodies_in(path) == SHAPES[shape]
    assert send(path, SHAPES[shape], record_mode="none").all_played


def test_a_text_that_grows_is_written_as_its_new_end(path):
    start = "<s>[INST] Grüße 👋 " * 100
    send(path, bodies := [{"prompt": f"{start}Assistant:"}, {"prompt": f"{start}Ask again. Assistant:"}])
    first, second = document = stored(path)
    end = {"without_last": len("Assistant:"), "then": "Ask again. Assistant:"}
    assert second["request"]["body"] == {"prompt": {"__same_as__": first["known_as"], "at": "body.prompt", **end}}
    assert bodies_in(path) == bodies
    jsonschema.validate(document, SCHEMA)


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        ({"without_last": 9999}, "that text has only 1216 characters"),
        ({"without_last": -1}, "is a reference"),
        ({"at": "body"}, "that is no text"),
        ({"then": 1}, "is a reference"),
        ({"then": "other"}, "has changed since"),
    ],
)
def test_a_reference_to_a_text_that_is_not_there_is_an_error(path, edit, error):
    send(path, [{"prompt": transcript(n)} for n in (3, 4)])
    document = stored(path)
    document[1]["request"]["body"]["prompt"] |= edit
    write(path, document)
    with pytest.raises(CassetteError, match=f"recording 2: .*{error}"):
        llmcassette.load(path)


def test_uploads_are_written_once(path):
    def upload():
        for name in "ab":
            client.post(
                "http://127.0.0.1:9/files", data={"name": name}, files={"f": ("f.png", base64.b64decode(IMAGE))}
            )
            client.put(f"http://127.0.0.1:9/{name}", content=base64.b64decode(IMAGE))

    for mode in ("once", "none"):
        with llmcassette.use(path, record_mode=mode) as cassette:
            upload()
    assert cassette.all_played and path.read_text().count(IMAGE) == 1


@pytest.mark.parametrize(
    ("name", "bodies"),
    [("c.json", turns(1)), ("c/", turns(3)), ("c.json", [{"messages": HISTORY[:1], "n": n} for n in range(3)])],
    ids=["a single call", "a folder", "small requests"],
)
def test_these_stay_whole(tmp_path, name, bodies):
    send(f"{tmp_path}/{name}", bodies)
    documents = [each for file in sorted(tmp_path.rglob("*.json")) for each in stored(file)]
    assert [each["request"]["body"] for each in documents] == bodies
    assert {key for each in documents for key in each} == {"test_id", "format", "request", "response"}


@pytest.mark.parametrize("mode", ["all", "changed"])
def test_an_edit_to_the_start_of_a_growing_text_changes_its_line_and_one_digest(path, mode):
    def lines(start, **options):
        send(path, [{"prompt": start + transcript(n)} for n in range(3, 8)], **options)
        return path.read_text().splitlines()

    pairs = zip(lines("Be terse."), lines("Be kind.\nBe slow.", record_mode=mode), strict=True)
    assert [new.split('"')[1] for old, new in pairs if old != new] == ["prompt", "borrowed_sha256"]


@pytest.mark.parametrize("mode", ["all", "changed"])
def test_an_edit_to_the_system_prompt_changes_its_line_and_one_digest(path, mode):
    send(path, turns(5))
    before = path.read_text().splitlines()
    send(path, turns(5, system="You are kind."), record_mode=mode)
    after = path.read_text().splitlines()
    prompt, digest = (new.strip() for old, new in zip(before, after, strict=True) if old != new)
    assert prompt == '"content": "You are kind."' and digest.startswith('"borrowed_sha256"')


def test_a_started_cassette_grows_as_a_whole_save_would_write_it(path):
    cassette, bodies = llmcassette.use(path, record_mode="new_episodes").start(), []
    for body in [{"a": 1}, {"b": 2}, *turns(3), {"messages": [said("long", size=70_000)]}, *turns(4, "news")]:
        client.post(URL, json=body)
        bodies.append(body)
        assert bodies_in(path) == bodies
        assert path.read_bytes() == data_of(llmcassette.load(path))
    cassette.stop()
    assert path.read_text().count("tool1") == 1


def test_what_another_process_has_added_stays_whole_when_its_source_is_dropped(path):
    send(path, turns(3))
    before = llmcassette.load(path)
    send(path, turns(5), record_mode="new_episodes")
    Location(str(path)).save(before, before[2:])
    assert bodies_in(path) == turns(5)[2:]


def test_what_two_branches_have_added_replays_and_keeps_its_text(tmp_path, path):
    send(path, turns(2))
    base, added = path.read_bytes(), []
    for topic in ("news", "sport"):
        path.write_bytes(base)
        send(path, turns(3, topic), record_mode="new_episodes")
        added += stored(path)[2:]
    write(path, merged := json.loads(base) + added)
    send(path, turns(1, "art"), record_mode="new_episodes")
    assert bodies_in(path) == turns(2) + turns(3, "news") + turns(3, "sport") + turns(1, "art")
    assert stored(path)[:-1] == merged


def _messages(document, position):
    return document[position]["request"]["body"]["messages"]


EDITS = {
    "deleted": (lambda each: each.pop(1), r"recording 2: its reference to body.messages\[1-4 of 4\].*no earlier"),
    "moved": (lambda each: each.reverse(), "recording 1: .*no earlier"),
    "an item added": (lambda each: _messages(each, 0).insert(0, "x"), "recording 2: .*no array of 2 items"),
    "an item taken out": (lambda each: _messages(each, 1).pop(), "recording 3: .*no array of 4 items"),
    "a field taken out": (lambda each: each[0]["request"]["body"].pop("tools"), "recording 2: .*has no body.tools"),
    "a name twice": (lambda each: each[1].update(known_as=each[0]["known_as"]), "recording 3: .*no earlier"),
    "a source twice": (
        lambda each: each.insert(2, each[0] | {"known_as": each[1]["known_as"]}),
        "recording 4: .*several",
    ),
    "no path": (lambda each: _messages(each, 1)[0].update(at="body.messages[2-1 of 2]"), "recording 2: .*no path"),
    "no reference": (lambda each: _messages(each, 1)[0].update(more=1), "recording 2: an object with `__same_as__`"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_reference_that_leads_nowhere_is_an_error_with_its_place(path, edit):
    send(path, turns(3))
    change, error = EDITS[edit]
    change(document := stored(path))
    write(path, document)
    with pytest.raises(CassetteError, match=f"cassette.json: {error}") as raised:
        llmcassette.load(path)
    if edit != "no reference":
        assert "run pytest --llm-record=changed" in str(raised.value)
        send(path, turns(3), record_mode="changed")
        assert bodies_in(path) == turns(3)


def questions(topics, system="Speak English."):
    return [turns(1, topic, system * 30)[0] for topic in topics]


@pytest.mark.parametrize("mode", ["changed", "all", "once"])
@pytest.mark.parametrize("topics", ["abcx", "axbc"], ids=["at the end", "in between"])
@pytest.mark.parametrize("settled", [[], ["--ours"], ["--theirs"]], ids=["as it is", "for ours", "for theirs"])
def test_a_merge_does_not_give_an_added_call_the_other_branchs_prompt(tmp_path, path, mode, topics, settled):
    ours, base, theirs = (tmp_path / f"{name}.json" for name in ("ours", "base", "theirs"))
    send(base, questions("abc"))
    for branch, bodies in (ours, questions("abc", "Speak French.")), (theirs, questions(topics)):
        if mode != "once":  # for which a branch deletes the file
            branch.write_bytes(base.read_bytes())
        send(branch, bodies, record_mode=mode)
    done = subprocess.run(["git", "merge-file", "-p", *settled, ours, base, theirs], capture_output=True)
    path.write_bytes(done.stdout)
    merged = questions(topics, "Speak French.")
    with pytest.raises(CassetteError, match="run pytest --llm-record=changed"):
        send(path, merged, record_mode="none")
    assert send(path, merged, record_mode="changed").play_count == 0
    assert send(path, merged, record_mode="none").all_played


def test_a_formatter_breaks_no_digest(path):
    send(path, turns(1, "Zürich"))
    send(path, turns(3, "Zürich"), record_mode="changed")
    assert ["borrowed_sha256" in each for each in stored(path)] == [False, False, True]
    path.write_text(json.dumps(stored(path), sort_keys=True))
    assert bodies_in(path) == turns(3, "Zürich")


def test_mending_a_reference_keeps_the_recordings_of_other_tests(path, request):
    neighbour = f"{request.node.nodeid.partition('::')[0]}::test_uploads_are_written_once"
    path.write_bytes(data_of(recordings_of(turns(2, "news"), neighbour) + recordings_of(turns(3), request.node.nodeid)))
    document = stored(path)
    del document[2]
    path.write_text(json.dumps(document))
    send(path, turns(3), record_mode="changed")
    assert bodies_in(path) == turns(2, "news") + turns(3)


def test_an_edit_does_not_reach_a_later_request_unnoticed(path):
    path.write_bytes(data_of(recordings_of(turns(2), "one") + recordings_of(turns(3, "news"), "two")))
    assert ["borrowed_sha256" in each for each in stored(path)] == [False, True, False, False, True]
    path.write_text(path.read_text().replace("tool1", "tool9"))
    with pytest.raises(CassetteError, match=r"recording 2: .*has changed since.*changed one two$"):
        llmcassette.load(path)
    path.write_text(re.sub(r'"borrowed_sha256": "\w+",', "", path.read_text()))
    assert {body["tools"][1]["function"]["name"] for body in bodies_in(path)} == {"tool9"}


parts = st.sampled_from([*HISTORY[:5], with_image("a"), with_image("b"), said("s", size=9), TOOLS, IMAGE, 1]) | values
parts |= st.builds("{}{}".format, st.integers(2, 6).map(transcript), st.sampled_from(["", "\n", "\\n", "\ud83d\n"]))
arrays = st.lists(parts, max_size=6) | st.integers(1, 12).map(lambda end: HISTORY[:end])
nested = st.dictionaries(st.sampled_from(["a", "tools", "__same_as__", "x y"]), arrays | parts, max_size=2)
bodies = st.fixed_dictionaries({"messages": arrays}, optional={"tools": st.just(TOOLS), "more": nested}) | arrays


@settings(seeded, max_examples=60)
@given(st.lists(bodies, min_size=2, max_size=6), st.data())
def test_dropping_replacing_and_reordering_keeps_the_others_whole(sent, data):
    pool = [replace(each, test_id=data.draw(st.sampled_from("aab"))) for each in recordings_of(sent)]
    wanted = pool
    for _ in range(3):
        written = data_of(wanted)
        loaded = reader.read(written)
        assert [*map(writer.text_of, loaded)] == [*map(writer.text_of, wanted)]
        assert [*map(identity_of, loaded)] == [*map(identity_of, wanted)]
        assert [json.dumps(each.request.body) for each in loaded] == [json.dumps(each.request.body) for each in wanted]
        assert data_of(loaded) == written
        wanted = data.draw(st.lists(st.sampled_from(loaded + pool), min_size=1, max_size=7))


@pytest.fixture(params=[1, 2])
def old_file(request, path):
    recordings = [replace(each, extra={"note": 1}) for each in recordings_of(turns(4), None, request.param)]
    path.write_bytes(writer.file_of([*map(writer.text_of, recordings)]))
    return path


def test_an_older_format_keeps_its_text(old_file):
    before = old_file.read_bytes()
    send(old_file, turns(4), record_mode="none")
    assert old_file.read_bytes() == before
    send(old_file, turns(6), record_mode="new_episodes")
    assert old_file.read_bytes().startswith(before[: -len("\n]\n")]) and bodies_in(old_file) == turns(6)


def test_convert_gives_an_older_format_references_and_loses_nothing(old_file):
    before, text = llmcassette.load(old_file), old_file.read_bytes()
    assert "--force" in llmcassette.convert(old_file.parent, old_file.parent).skipped[0]
    assert old_file.read_bytes() == text
    assert llmcassette.convert(old_file.parent, old_file.parent, force=True).converted
    after = llmcassette.load(old_file)
    assert old_file.read_text().count("tool1") == 1
    assert {each["format"] for each in stored(old_file)} == {3}  # which a reader without references refuses
    assert writer.file_of([*map(writer.text_of, after)]) == text
    assert [(each.format, each.extra, each.request.body) for each in after] == [
        (each.format, each.extra, each.request.body) for each in before
    ]
    assert send(old_file, turns(4), record_mode="none").all_played
    assert llmcassette.convert(old_file, old_file, force=True).skipped


@pytest.mark.parametrize(
    ("name", "options"), [("s", {"split": True}), ("v.yaml", {"to": "vcrpy"}), ("o", {"to": "ogx"})]
)
def test_other_layouts_get_whole_requests(tmp_path, path, name, options):
    send(path, turns(3))
    llmcassette.convert(path, tmp_path / name, **options)
    assert sorted(bodies_in(tmp_path / name), key=lambda body: len(body["messages"])) == turns(3)
    assert not any(b"known_as" in file.read_bytes() for file in tmp_path.rglob("*.*") if file != path)


def test_check_takes_a_secret_out_of_a_shared_part(path):
    send(path, turns(3))
    path.write_text(re.sub(r'"borrowed_sha256": "\w+",', "", path.read_text().replace("weather 0 .", f"{KEY} .")))
    assert command("check", path).returncode == 1
    assert command("check", path, "--fix").returncode == 0
    assert KEY not in path.read_text() and path.read_text().count("tool1") == 1
    assert "weather 4" in command("show", path).stdout


def _bomb(first, again, count):
    def recording(number, body):
        request = {"url": URL, "body": body}
        keys = {"format": 3, "known_as": str(number), "reference_key": "__same_as__"}
        return keys | {"request": request, "response": {"body": None}}

    return [recording(0, first), *(recording(n + 1, again(n)) for n in range(count))]


def _of(number, path):
    return {"__same_as__": str(number), "at": path}


BOMBS = {
    "items": _bomb({"m": [[], []]}, lambda n: {"m": [_of(n, f"body.m[1-{2 << n} of {2 << n}]")] * 2}, 27),
    "members": _bomb({"a": "x"}, lambda n: {"a": _of(n, "body"), "b": _of(n, "body")}, 60),
    "arrays": _bomb(["x" * 99], lambda n: [_of(n, "body")] * 9, 60),
    "texts": _bomb({"t": "x" * 999_999}, lambda _: {"t": _of(0, "body.t") | {"without_last": 0, "then": "y"}}, 999),
    "depth": _bomb(["x"], lambda n: [_of(n, "body")], 300),
    "requests": _bomb(
        {"m": ["x" * 9999] * 2},
        lambda n: {"m": [_of(n, f"body.m[1-{2 << n} of {2 << n}]")] * 2} if n < 12 else _of(12, "body"),
        99,
    ),
}
CAPPED = """
import resource, sys, llmcassette
from pathlib import Path
reserved = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()  # 1 GiB with no GIL
resource.setrlimit(resource.RLIMIT_AS, (reserved + (850 << 20),) * 2)
for path in sys.argv[1:]:
    try:
        llmcassette.load(path)
    except llmcassette.CassetteError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_references_cannot_blow_up_a_small_file(tmp_path):
    for name, document in BOMBS.items():
        write(tmp_path / f"{name}.json", document)
    done = python("-c", CAPPED, *tmp_path.iterdir())
    assert (done.stderr, done.stdout.count("than the limit of")) == ("", len(BOMBS))


def test_a_request_is_written_whole_where_its_references_would_pass_a_limit(path, monkeypatch):
    monkeypatch.setattr(limits, "ALL_REFERENCED_BYTES", 5000)
    send(path, turns(6))
    assert bodies_in(path) == turns(6)
    assert ["reference_key" in each for each in stored(path)] == [False, True, True, False, False, False]


@pytest.mark.parametrize("is_started", [False, True])
@pytest.mark.filterwarnings("ignore:.*past the limit")
def test_a_save_past_the_limit_fails_and_keeps_the_recordings(path, monkeypatch, is_started):
    monkeypatch.setattr(limits, "FILE_BYTES", limits.MIB)
    bodies = [{"messages": [said(n, size=300_000)]} for n in range(4)]
    with pytest.raises(CassetteError, match=r"past the limit of 1 MiB\. The recordings are kept in") as raised:
        if is_started:
            cassette = llmcassette.use(path).start()
            for body in bodies:
                client.post(URL, json=body)
            cassette.stop()
        else:
            send(path, bodies)
    assert bodies_in(Path(str(raised.value).rpartition(" ")[2])) == bodies
    assert bodies_in(path) == bodies[:3] if is_started else not path.exists()
