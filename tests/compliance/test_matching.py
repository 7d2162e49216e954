import base64
import json
import unicodedata
from urllib.parse import quote, quote_plus

import pytest

from apps.compliance.search import matching
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Found
from apps.core.masking import Secrets

VALUE = "Zoë Straße+1@example.com"


def results(content, values=(VALUE,), secrets=()):
    chunks = [content] if isinstance(content, bytes) else content
    return [each for each in Matcher(values, Secrets(secrets)).search("f", chunks) if isinstance(each, Found)]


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
    "indented base64": lambda text: base64.encodebytes(b"x" * 40 + text.encode()).replace(b"\n", b"\n    "),
    "windows": lambda text: text.encode("cp1252"),
    **{f"base64 at {at}": lambda text, at=at: base64.b64encode(b"x" * at + text.upper().encode()) for at in range(3)},
    "base64 after a word": lambda text: b"token" + base64.urlsafe_b64encode(b"\xff\xfe?" + text.encode()),
    "base64 in lines": lambda text: base64.encodebytes(b"x" * 40 + text.encode()),
    "base64 lines in json": lambda text: json.dumps(base64.encodebytes(b"x" * 40 + text.encode()).decode()).encode(),
    "json in base64": lambda text: base64.b64encode(json.dumps({"to": text}).encode()),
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
