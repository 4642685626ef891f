"""What is worked out in one pass, or carried over, is what it would be if it were worked out from the start."""

import gzip
import zlib
from itertools import accumulate

import brotli
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from llmcassette.messages import groups
from llmcassette.messages.codecs.compression import decompress, decompressed_sizes
from llmcassette.messages.recording import Recording, Request, Response

EVENTS = [b'data: {"text": "%b"}\n\n' % (b"word " * length) for length in (1, 900, 3, 40)]


def deflated(window_bits):
    packer = zlib.compressobj(wbits=window_bits)
    return [*(packer.compress(each) + packer.flush(zlib.Z_SYNC_FLUSH) for each in EVENTS), packer.flush()]


def with_brotli():
    packer = brotli.Compressor()
    return [*(packer.process(each) + packer.flush() for each in EVENTS), packer.finish()]


def with_zstd():
    packer = zstandard.ZstdCompressor().compressobj()
    return [
        *(packer.compress(each) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for each in EVENTS),
        packer.flush(),
    ]


@pytest.mark.parametrize(
    ("encoding", "reads"),
    [
        ("gzip", deflated(31)),
        ("gzip", [gzip.compress(each) for each in (*EVENTS, b"")]),
        ("deflate", deflated(15)),
        ("deflate", deflated(-15)),
        ("br", with_brotli()),
        ("zstd", with_zstd()),
        ("zstd", [zstandard.compress(each) for each in (*EVENTS, b"")]),
        ("br, gzip", [gzip.compress(each) for each in with_brotli()]),
    ],
    ids=["gzip", "gzip members", "zlib", "deflate", "br", "zstd", "zstd frames", "two"],
)
def test_each_read_of_a_compressed_stream_gives_its_own_event(encoding, reads):
    body, ends = b"".join(reads), [*accumulate(map(len, reads))]
    assert decompress(body, encoding) == b"".join(EVENTS)
    assert decompressed_sizes(body, encoding, ends) == [*accumulate(map(len, [*EVENTS, b""]))]
    assert decompressed_sizes(body[: ends[1]], encoding, ends[:2]) == [*accumulate(map(len, EVENTS[:2]))]


RECORDINGS = [Recording(Request("GET", "http://127.0.0.1/"), Response(), test_id=name) for name in "abacbacd"]
SOME = st.lists(st.integers(0, len(RECORDINGS) - 1), unique=True).map(lambda some: [RECORDINGS[at] for at in some])


@given(SOME, SOME, SOME)
def test_groups_are_right_after_recordings_have_come_gone_or_moved(grouped, ungrouped, new):
    old = groups.Recordings(grouped)
    groups.by_test(old)
    old.extend(each for each in ungrouped if id(each) not in map(id, grouped))
    for later in (new, old[1:], old[::2] + new[:1]):
        assert groups.by_test(groups.succeeding(old, later)) == groups.by_test(list(later))
