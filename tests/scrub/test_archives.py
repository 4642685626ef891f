"""An uploaded archive is stored as the digest of what it holds."""

import base64
import gzip
import io
import json
import random
import tarfile
import zipfile
from functools import partial

import httpx
import pytest
from fake import as_json
from helpers import KEY, command

import llmcassette


def zipped(files, time, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name, (2000 + time, 1, 1, 0, 0, 0)), content, compression)
    return data.getvalue()


def tarred(files, time, compression=""):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime, member.uid = len(content), time, time
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


PACKERS = {
    "zip": zipped,
    "stored zip": partial(zipped, compression=zipfile.ZIP_STORED),
    "tar": tarred,
    **{f"tar.{name}": partial(tarred, compression=name) for name in ("gz", "bz2", "xz")},
    "gzip": lambda files, time: gzip.compress(repr(sorted(files.items())).encode(), mtime=time),
    "damaged zip": lambda files, _: zipped(dict(sorted(files.items())), 0)[:-30],
    "7z": lambda files, _: b"7z\xbc\xaf\x27\x1c" + repr(sorted(files.items())).encode(),
}
CARRIERS = [
    lambda data: {"content": data},
    lambda data: {"files": {"file": ("project", data)}, "data": {"purpose": "assistants"}},
    lambda data: {"json": {"file_data": "data:application/zip;base64," + base64.b64encode(data).decode()}},
    lambda data: {"json": [json.dumps({"a": "\n" + base64.urlsafe_b64encode(data).decode()})]},
    lambda data: {"content": base64.encodebytes(data)},
]


@pytest.fixture
def http(server):
    server.routes["/x"] = as_json({"ok": True})
    with httpx.Client(base_url=server.url) as client:
        yield client


@pytest.mark.parametrize("kind", PACKERS)
def test_only_the_digest_is_stored_and_only_the_content_counts(http, tmp_path, kind):
    chance, pack = random.Random(kind), PACKERS[kind]
    for number, carrier in enumerate(CARRIERS):
        path, files = tmp_path / f"{number}.json", {".env": f"KEY={KEY}".encode(), "a.bin": chance.randbytes(2000)}
        with llmcassette.use(path):
            http.post("/x", **carrier(pack(files, 1)))
        assert "llmcassette-archive-sha256-" in path.read_text() and path.stat().st_size < 1000
        with llmcassette.use(path, record_mode="none"):
            http.post("/x", **carrier(pack(dict(reversed(files.items())), 2)))
        for other in files | {"a.bin": chance.randbytes(2000)}, {"b.env": files[".env"], "a.bin": files["a.bin"]}:
            with pytest.raises(llmcassette.CassetteMiss) as miss, llmcassette.use(path, record_mode="none"):
                http.post("/x", **carrier(pack(other, 1)))
            assert "sha256" in str(miss.value)


def test_a_recording_with_the_whole_archive_replays_before_and_after_check_takes_it_out(http, server, path):
    data = zipped({".env": KEY.encode()}, 1)
    text = base64.b64encode(data).decode()
    request = {"url": f"{server.url}/x?api_key=llmcassette-redacted", "body_encoding": "base64", "body": text}
    path.write_text(json.dumps({"format": 2, "request": request, "response": {"body": {"__data__": {"old": True}}}}))
    for finding in "1 secret (fixed)", "0 problems":
        with llmcassette.use(path, record_mode="none"):
            assert http.post("/x?api_key=abc", content=data).json() == {"old": True}
        assert finding in command("check", "--fix", path).stdout
    assert text not in path.read_text()
