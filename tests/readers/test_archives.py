import base64
import binascii
import bz2
import gzip
import io
import json
import lzma
import tracemalloc
import zipfile
import zlib

import pytest

from apps.compliance.search import embedded, reader_answers, searcher
from tests.support.data_files import DATA_FILES, in_json, tarred
from tests.support.documents import zipped
from tests.support.searching import places, search

VALUE = "Zoë Straße+1@example.com"
PACKED = gzip.compress(VALUE.encode())


def zipped_with(method, text):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        archive.writestr("a", text)
    return data.getvalue()


MAKERS = {
    **{kind: make for kind, (_, make) in DATA_FILES.items()},
    "zipapp": lambda text: b"#!/usr/bin/python3\n" + zipped({"a": text}),
    "zip with bzip2": lambda text: zipped_with(zipfile.ZIP_BZIP2, text),
    "two tars": lambda text: tarred("a", b"b") + tarred("c", gzip.compress(text.encode())),
    "a name in a zip": lambda text: zipped({text: ""}),
    "nested": lambda text: gzip.compress(tarred("a.zip", zipped({"a.gz": gzip.compress(text.encode())}))),
    "two xz streams": lambda text: lzma.compress(b"first") + lzma.compress(text.encode()),
    "a zip in a git object": lambda text: zlib.compress(b"blob 9\0" + zipped({"a": text})),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_value_is_found_in_each_kind_of_file_and_its_neighbour_is_not(make):
    assert len(places(make(f"To {VALUE}, soon"), VALUE)) == 1
    assert places(make(f"To {VALUE.replace('1', '2')}, soon"), VALUE) == []


def test_a_hit_names_each_file_that_it_is_in():
    [hit], _ = search(zipped({"in/a.tar": tarred("b.txt", VALUE.encode())}), VALUE, name="/workspace/all.zip")
    assert hit.where == "b.txt in in/a.tar in /workspace/all.zip"
    assert hit.path == "/workspace/all.zip"


def test_a_secret_is_neither_shown_nor_confirmed():
    content = zipped({"tok-12345678.txt": f"{VALUE} key=tok-12345678", "tok-12345678.bin": b"\0"})
    [hit], [gap] = search(content, VALUE, secrets=["tok-12345678"])
    assert hit.after == " key=************"
    assert hit.where == "************.txt in f"
    assert gap.where == "************.bin in f"
    assert search(content, "tok-123", secrets=["tok-12345678"])[0] == []


def locked_zip():
    content = bytearray(zipped({"a": VALUE}))
    content[content.index(b"PK\x01\x02") + 8] |= 1
    return bytes(content)


def nested(depth):
    return gzip.compress(nested(depth - 1)) if depth else VALUE.encode()


UNREADABLE = {
    "7z": (b"7z\xbc\xaf\x27\x1c\0\x04", "f", "can't be unpacked"),
    "a program in a zip": (zipped({"bin/tool": b"\x7fELF\x02\x01\0"}), "bin/tool in f", "can't be read"),
    "a script with a payload": (b"#!/bin/sh\n" + b"echo\n" * 300_000 + PACKED, "f", "can't be read"),
    "not UTF-16 after all": (b"\xff\xfe" + PACKED, "f", "can't be read"),
    "encrypted": (locked_zip(), "a in f", "encrypted"),
    "PGP": (b"Hello\n-----BEGIN PGP MESSAGE-----\n\nhQEM" + b"A" * 60, "f", "encrypted"),
    "uuencoded": (b"begin 644 a.gz\n" + binascii.b2a_uu(PACKED[:45]), "f", "rare way"),
    "too deep": (nested(10), "f", "too deeply"),
    "cut short": (gzip.compress(b"x" * 5000)[:-12], "f", "damaged"),
    "a tail after bzip2": (bz2.compress(b"first") + PACKED, "f", "damaged"),
    "a tail after a tar": (tarred("a", b"b") + PACKED, "f", "damaged"),
    "two zips": (zipped({"a": VALUE}) + zipped({"b": ""}), "f", "none of its files"),
    "a tail after a zip": (zipped({"b": ""}) + PACKED, "f", "none of its files"),
}


@pytest.mark.parametrize(("content", "where", "words"), UNREADABLE.values(), ids=UNREADABLE)
def test_what_cannot_be_read_is_named(content, where, words):
    _, [gap] = search(content, VALUE)
    assert gap.where == where
    assert words in gap.why


@pytest.mark.parametrize("start", ["x^2 + y^2", "BZh is", "From here on\nwe", "from: a\nto: b\n", "PAR1 and PAR2"])
def test_text_that_starts_like_a_format_is_text(start):
    assert places(f"{start} {VALUE}".encode(), VALUE) == ["f"]


def test_the_bytes_of_an_unreadable_file_are_still_searched():
    for start in (b"PK\x03\x04 ", b"\x7fELF\0 "):
        hits, gaps = search(start + VALUE.encode(), VALUE)
        assert (len(hits), len(gaps)) == (1, 1)


def test_one_damaged_member_hides_no_other():
    content = bytearray(zipped({"first": "word " * 100, "second": VALUE}))
    content[40] ^= 0xFF
    [hit], [gap] = search(bytes(content), VALUE)
    assert (hit.where, gap.where) == ("second in f", "first in f")


def test_an_archive_that_unpacks_to_too_much_is_listed(monkeypatch):
    monkeypatch.setattr(reader_answers, "MAX_UNPACKED_BYTES", 2**21)
    _, [gap] = search(gzip.compress(b" " * 3 * 2**20), VALUE)
    assert "too much" in gap.why
    assert places(PACKED, VALUE) == ["f"]


def test_past_the_limit_on_gaps_the_file_itself_is_listed(monkeypatch):
    monkeypatch.setattr(searcher, "MAX_GAPS", 2)
    _, gaps = search(zipped(dict.fromkeys("abcde", b"\0")), VALUE)
    assert [gap.where for gap in gaps] == ["a in f", "b in f", "f"]


LONG_ZIP = zipped({"a": VALUE, "padding": " ".join(map(str, range(500)))})
IN_BASE64 = {
    "JSON": in_json(LONG_ZIP),
    "lines": b"Content:\n" + base64.encodebytes(LONG_ZIP) + b"\nThat is all",
    "indented lines": b"data: |\n  " + base64.encodebytes(LONG_ZIP).replace(b"\n", b"\r\n  "),
    "lines in JSON": json.dumps("Content:\n" + base64.encodebytes(LONG_ZIP).decode()).encode(),
    "escaped slashes": in_json(LONG_ZIP).replace(b"/", b"\\/"),
    "URL-safe": b"?file=" + base64.urlsafe_b64encode(LONG_ZIP),
    "a data URL": b"url(data:application/zip;base64," + base64.b64encode(LONG_ZIP) + b")",
}


@pytest.mark.parametrize("text", IN_BASE64.values(), ids=IN_BASE64)
def test_a_file_in_base64_is_read_wherever_the_stream_is_cut(text, monkeypatch):
    monkeypatch.setattr(embedded, "SCAN_BYTES", 1)
    text = b" " * 5000 + text
    for cut in (*range(5000, 5070, 7), 5400, len(text) - 3):
        assert places([text[:cut], text[cut:]], VALUE) == ["a in an archive in base64 in f"]


def test_base64_past_its_limit_is_listed(monkeypatch):
    monkeypatch.setattr(embedded, "MAX_BYTES", len(LONG_ZIP) + 100)
    [_], [gap] = search(in_json(LONG_ZIP) * 3, VALUE)
    assert "too much base64" in gap.why


def test_a_large_file_is_read_and_memory_does_not_grow_with_it():
    stream = zlib.compressobj(0, wbits=31)
    chunks = [stream.compress(b"some words, " * 90_000) for _ in range(48)]
    chunks.append(stream.compress(VALUE.encode()) + stream.flush())
    tracemalloc.start()
    try:
        assert places(chunks, VALUE) == ["f"]
        assert tracemalloc.get_traced_memory()[1] < 24 * 2**20
    finally:
        tracemalloc.stop()
