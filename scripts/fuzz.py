"""Fuzzes our parsers with atheris: `python scripts/fuzz.py TARGET [SECONDS]`.

Anything but a result or a `CassetteError` is a bug. The seeds are the cassettes in tests/formats and cassettes/.
"""

import json
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris
import yaml

with atheris.instrument_imports(include=["llmcassette"]):
    from llmcassette import CassetteError, json_text, load
    from llmcassette.display import cassette_diff, html
    from llmcassette.matching.request_key import DEFAULT
    from llmcassette.matching.volatile_fields import Normalizer
    from llmcassette.messages import capture, render
    from llmcassette.messages.recording import Recording
    from llmcassette.scrub.scrubber import Scrubber
    from llmcassette.storage.formats import detect, reader, vcrpy_format, whole_file, writer, yaml_text

ROOT = Path(__file__).parent.parent
STREAM_TYPES = {
    "sse": "text/event-stream",
    "ndjson": "application/x-ndjson",
    "eventstream": "application/vnd.amazon.eventstream",
}
MULTIPART = {"content-type": "multipart/form-data; boundary=b"}
PATHS = [
    "/x",
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/messages",
    "/api/chat",
    "/model/m/invoke",
    "/m:generateContent",
]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    float("nan"),
    2**70,
    "",
    "x",
    "\ud800",
    "\0",
    "http://[",
    [],
    [None],
    [{}],
    {},
    {"a": 1},
    "body",
    "body.messages[1-2 of 2]",
    "body.messages[2 of 2].content",
]


def exercise(recordings: list[Recording]) -> None:
    """Whatever was read must then replay, show, and save as something that can be read again."""
    html.page("fuzz", recordings)
    assert not list(cassette_diff.changes(recordings, recordings, cassette_diff.Style()))
    for recording in recordings:
        DEFAULT.key(recording.request)
        if recording.replayable:
            vcrpy_format.document_of([recording])
            reader.read(writer.text_of(Normalizer()(Scrubber().recording(recording))))


def wire(target: str, data: bytes) -> None:
    url = "http://localhost" + PATHS[len(data) % len(PATHS)]
    request = capture.capture_request("POST", url, MULTIPART, data if target == "multipart" else b"")
    headers = {"content-type": [STREAM_TYPES.get(target, "text/plain")]}
    recording = Recording(request, capture.capture_response(request, 200, None, headers, data))
    exercise([recording])
    (loaded,) = reader.read(writer.text_of(recording))
    assert DEFAULT.key(loaded.request) == DEFAULT.key(request)
    body = render.render_whole(loaded.response)[1]
    if url.endswith("/x") and target != "sse":
        assert body == data
    elif url.endswith("/x"):  # SSE keeps its events, not its spelling
        assert (
            capture.capture_response(request, 200, None, headers, body).body == recording.response.body
            or b"NaN" in data
        )


def cassette(data: bytes) -> None:
    try:
        recordings = detect.read(data).recordings
    except CassetteError:
        return
    exercise(recordings)
    if all(each.source for each in recordings):  # so it is in our schema
        for some in (recordings, recordings[1:], recordings[::-1]):
            again = reader.read(whole_file.data_of(some))
            assert [*map(value_of, again)] == [*map(value_of, some)]


def value_of(recording: Recording) -> bytes:
    """Not its identity, since laying out JSON that holds a NaN or a lone surrogate may spell it anew."""
    return json_text.dumps(json_text.loads(writer.text_of(recording)))


def mutated_structure(data: bytes, max_size: int, seed: int) -> bytes:
    """Half of the time, changes one value and keeps the syntax, since random bytes seldom get past the parser."""
    rng = random.Random(seed)
    if rng.random() < 0.5:
        with suppress(CassetteError, ValueError, TypeError, IndexError, RecursionError):
            is_json = data.lstrip().startswith((b"{", b"["))
            document = json.loads(data) if is_json else yaml_text.parse_yaml(data)
            places: list[tuple[Any, Any]] = []
            nodes = [document]
            for node in nodes:
                for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
                    places.append((node, key))
                    nodes.append(node[key])
            parent, key = rng.choice(places)
            parent[key] = rng.choice(ODD_VALUES)
            if rng.random() < 0.2:
                del parent[key]
            return (json.dumps(document) if is_json else yaml.safe_dump(document)).encode()[:max_size]
    return atheris.Mutate(data, max_size)


def seeds(target: str) -> list[bytes]:
    files = [*ROOT.glob("tests/formats/*/*.json"), *ROOT.glob("cassettes/vcrpy/*")]
    recordings = [recording for file in files for recording in load(file)]
    if target == "schema":
        return [*map(writer.text_of, recordings)]
    if target == "references":
        return [file.read_bytes() for file in files if b"known_as" in file.read_bytes()]
    if target == "vcrpy":
        return [yaml_text.dump_yaml(vcrpy_format.document_of([recording])) for recording in recordings]
    if target == "multipart":
        return [
            b'--b\r\nContent-Disposition: form-data; name="a"; filename="f"\r\nContent-Type: a/b\r\n\r\nx\r\n--b--\r\n'
        ]
    return [render.render_whole(each.response)[1] for each in recordings if each.response.framing == target]


def main(target: str, seconds: str = "180") -> None:
    if target not in (*STREAM_TYPES, "multipart", "schema", "references", "vcrpy"):
        sys.exit(f"choose a target: {', '.join(STREAM_TYPES)}, multipart, schema, references or vcrpy")
    with tempfile.TemporaryDirectory() as corpus:
        for position, seed in enumerate(seeds(target)):
            Path(corpus, str(position)).write_bytes(seed)
        arguments = [sys.argv[0], corpus, f"-max_total_time={seconds}", "-max_len=12000", "-timeout=10"]
        if target in ("schema", "references", "vcrpy"):
            atheris.Setup(arguments, cassette, custom_mutator=mutated_structure)
        else:
            atheris.Setup(arguments, lambda data: wire(target, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
