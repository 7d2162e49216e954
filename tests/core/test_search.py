import base64
import bz2
import gzip
import io
import json
import lzma
import random
import tarfile
import tracemalloc
import unicodedata
import zipfile
import zlib
from urllib.parse import quote, quote_plus

import pytest

from apps.compliance.search import matching, unpacking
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


def full_width(text):
    return "".join(chr(ord(char) + 0xFEE0) if "!" <= char <= "~" else char for char in text).encode()


SPELLINGS = {
    "plain": str.encode,
    "upper": lambda text: text.upper().encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "full width": full_width,
    "json": lambda text: json.dumps(text).encode(),
    "json in json": lambda text: json.dumps(json.dumps(text.upper())).encode(),
    "url": lambda text: quote(text).encode(),
    "form": lambda text: quote_plus(text).encode(),
    "url twice": lambda text: quote(quote(text)).encode(),
    "html": lambda text: text.replace("@", "&#64;").encode("ascii", "xmlcharrefreplace"),
    "coloured": lambda text: text.replace("example", "\x1b[01;31m\x1b[Kexample\x1b[m").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "python": lambda text: repr(text.encode()).encode(),
    "wrapped": lambda text: text.replace(" ", "\r\n  ").encode(),
    "word": lambda text: zipped({"d.xml": text.replace("@", '</w:t></w:r><w:r><w:rPr><w:b/></w:rPr><w:t a="b">@')}),
    "indented base64": lambda text: base64.encodebytes(b"x" * 40 + text.encode()).replace(b"\n", b"\n    "),
    "zipapp": lambda text: b"#!/usr/bin/python3\n" + zipped({"a": text}),
    "two tars": lambda text: tarred("a", b"b") + tarred("c", gzip.compress(text.encode())),
    "windows": lambda text: text.encode("cp1252"),
    **{f"base64 at {at}": lambda text, at=at: base64.b64encode(b"x" * at + text.upper().encode()) for at in range(3)},
    "base64 after a word": lambda text: b"token" + base64.urlsafe_b64encode(b"\xff\xfe?" + text.encode()),
    "base64 in lines": lambda text: base64.encodebytes(b"x" * 40 + text.encode()),
    "base64 lines in json": lambda text: json.dumps(base64.encodebytes(b"x" * 40 + text.encode()).decode()).encode(),
    "json in base64": lambda text: base64.b64encode(json.dumps({"to": text}).encode()),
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


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ("Zoë", "ZOË".encode("cp1252")),
        ("O'Brien", rb"O\'Brien"),
        ("İbrahim Y\u0131lmaz", b"IBRAHIM YILMAZ"),
        ("a.(b", b"A.(B"),
    ],
)
def test_short_and_odd_values_are_found(value, content):
    assert len(results(content, values=[value])) == 1
    assert results(b"ax(b Zoa", values=[value]) == []


def test_a_hit_shows_the_text_as_it_was_written():
    [hit] = results(("ﬁß " * 2000 + "\nDear ZOË STRASSE+1@EXAMPLE.COM, hello\nmore").encode())
    assert (hit.before, hit.match, hit.after) == ("Dear ", "ZOË STRASSE+1@EXAMPLE.COM", ", hello")
    assert results(zipped({"in/a.txt": VALUE}))[0].where == "in/a.txt in f"


@pytest.mark.parametrize("name", ["plain", "json", "base64 at 1"])
def test_it_is_found_across_every_border(name, monkeypatch):
    monkeypatch.setattr(matching, "WINDOW_BYTES", 2000)
    spelled = SPELLINGS[name](VALUE)
    for inside in range(1, len(spelled)):
        data = b" " * (2000 - inside) + spelled + b" " * 3000
        assert len(results([data[:2000], data[2000:]])) == 1


def test_each_of_many_values_is_found_even_inside_another():
    values = [f"customer-{number}" for number in range(1000)]
    assert {hit.match for hit in results(b"customer-123 and CUSTOMER-7", values=values)} == {
        "customer-1",
        "customer-12",
        "customer-123",
        "CUSTOMER-7",
    }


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
