import bz2
import gzip
import io
import lzma
import random
import tarfile
import tracemalloc
import zipfile
import zlib

import pytest

from apps.compliance.search import unpacking
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Found, Gap
from apps.compliance.search.unpacking import search_file
from apps.core.masking import Secrets

VALUE = "Zoë Straße+1@example.com"


def results(content, kind=Found, values=(VALUE,), secrets=()):
    chunks = [content] if isinstance(content, bytes) else content
    return [each for each in search_file(Matcher(values, Secrets(secrets)), "f", chunks) if isinstance(each, kind)]


def zipped(files, **options):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, **options) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(name, content):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


SPELLINGS = {
    "zipapp": lambda text: b"#!/usr/bin/python3\n" + zipped({"a": text}),
    "two tars": lambda text: tarred("a", b"b") + tarred("c", gzip.compress(text.encode())),
    "zip": lambda text: zipped({"xl/sharedStrings.xml": text}),
    "a name in a zip": lambda text: zipped({text: ""}),
    "nested": lambda text: gzip.compress(tarred("a.zip", zipped({"a.gz": gzip.compress(text.encode())}))),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "two xz streams": lambda text: lzma.compress(b"first") + lzma.compress(text.encode()),
    "git object": lambda text: zlib.compress(b"blob 9\0" + text.encode()),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_value_is_found_in_each_spelling_and_its_neighbour_is_not(spell):
    assert len(results(spell(f"To {VALUE}, soon"))) == 1
    assert results(spell(f"To {VALUE.replace('1', '2')}, soon")) == []


def test_a_hit_names_the_member():
    assert results(zipped({"in/a.txt": VALUE}))[0].where == "in/a.txt in f"


def test_a_secret_is_neither_shown_nor_confirmed():
    content = zipped({"a": f"{VALUE} key=tok-12345678"})
    assert results(content, secrets=["tok-12345678"])[0].after == " key=************"
    assert results(content, values=["tok-123"], secrets=["tok-12345678"]) == []


def test_what_cannot_be_searched_is_named(monkeypatch):
    locked = bytearray(zipped({"a": VALUE}))
    locked[locked.index(b"PK\x01\x02") + 8] |= 1
    nested = VALUE.encode()
    for _ in range(8):
        nested = gzip.compress(nested)
    cases = {
        b"\x89PNG....": "pictures",
        b"%PDF-1.7": "PDF",
        b"7z\xbc\xaf": "compression",
        bytes(locked): "encrypted",
        nested: "too deeply",
        tarred("n" * 9 * 2**20, b""): "damaged",
        gzip.compress(b"x" * 5000)[:-12]: "damaged",
        gzip.compress(bytes(3 * 2**20)): "too much",
    }
    monkeypatch.setattr(unpacking, "MAX_UNPACKED_BYTES", 2**21)
    for content, words in cases.items():
        assert words in results(content, Gap)[0].why
    assert results(b"PK\x03\x04 is how this text starts " + VALUE.encode())


def test_damaged_archives_never_raise():
    chance = random.Random(6)
    for name in ("zip", "nested", "bzip2", "two xz streams", "git object"):
        for whole in (SPELLINGS[name](VALUE), tarred("a", b"b")[:1024]):
            for _ in range(40):
                data = bytearray(whole)
                data[chance.randrange(len(data))] = chance.randrange(256)
                assert len(results(bytes(data))) <= 2


def test_memory_does_not_grow_with_the_stream():
    stream = zlib.compressobj(1, wbits=31)
    packed = b"".join(stream.compress(b"some words, " * 90_000) for _ in range(48))
    packed += stream.compress(VALUE.encode()) + stream.flush()
    tracemalloc.start()
    try:
        assert len(results(packed)) == 1
        assert tracemalloc.get_traced_memory()[1] < 24 * 2**20
    finally:
        tracemalloc.stop()
