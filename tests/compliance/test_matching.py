# ruff: noqa: RUF001
import base64
import json
import quopri
import random
import unicodedata
from email.header import Header
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apps.compliance.search import matching, screening
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Found, MatchKind, Progress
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
    "utf-16 after an odd byte": lambda text: b"x" + text.encode("utf-16-le"),
    "utf-16 in base64": lambda text: base64.b64encode(text.encode("utf-16-le")),
    "utf-32": lambda text: text.encode("utf-32"),
    "octal": lambda text: b"".join(b"\\%o" % byte if byte > 127 else bytes([byte]) for byte in text.encode()),
    "quoted-printable": lambda text: quopri.encodestring(b"x" * 50 + b" " + text.encode()),
    "quoted-printable Latin-1": lambda text: quopri.encodestring(text.encode("latin-1")),
    "base64 in quoted-printable": lambda text: quopri.encodestring(b"x" * 42 + b" " + base64.b64encode(text.encode())),
    "mail header": lambda text: Header(text, "utf-8").encode(maxlinelen=30).encode(),
    "mail header in Latin-1": lambda text: Header(text, "iso-8859-1").encode(maxlinelen=30).encode(),
    "Windows text in a url": lambda text: quote(text, encoding="cp1252").encode(),
    "Windows text in base64": lambda text: base64.b64encode(text.encode("cp1252")),
    "Windows text in binary data": lambda text: bytes(range(32)) + text.encode("cp1252") + bytes(range(32)),
    "in random bytes": lambda text: random.Random(1).randbytes(9000) + text.encode() + b"\xff\1" * 9,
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


@pytest.mark.parametrize("name", ["plain", "json", "base64 at 1", "url twice", "utf-16 after an odd byte", "windows"])
@pytest.mark.parametrize("border", ["WINDOW_BYTES", "BLOCK_BYTES"])
def test_a_border_neither_hides_a_hit_nor_makes_one_whole(name, border, monkeypatch):
    monkeypatch.setattr(matching, border, 4000)
    matcher = Matcher(["Zoë Müller"], Secrets())
    for text, kind in ((" Zoë Müller ", MatchKind.EXACT), (" Zoë Müller-Lüdenscheid ", MatchKind.INSIDE_WORD)):
        spelled = SPELLINGS[name](text)
        for inside in range(len(spelled) + 1):
            data = b"." * (4000 - inside) + spelled + b"." * 3000
            hits = [hit for hit in matcher.search("f", [data[:4000], data[4000:]]) if isinstance(hit, Found)]
            assert [hit.kind for hit in hits] == [kind], inside


def test_a_word_that_is_cut_out_around_an_escape_is_not_whole():
    matcher = Matcher(["Otto"], Secrets())
    for distance in range(600):
        text = f"Lotto{' ' * distance}%41{' ' * distance}Ottomotor"
        assert [hit.kind for hit in matcher.search_text("f", text)] == [MatchKind.INSIDE_WORD]


@pytest.mark.parametrize("size", [1999, 2000, 2001, 4000])
def test_the_ends_of_a_stream_are_searched_and_each_byte_is_counted(size, monkeypatch):
    monkeypatch.setattr(matching, "WINDOW_BYTES", 2000)
    found = list(Matcher(["Otto", "Anna"], Secrets()).search("f", [b"Otto" + b" " * (size - 8) + b"Anna"]))
    assert [each.kind for each in found if isinstance(each, Found)] == [MatchKind.EXACT] * 2
    assert sum(each.searched_bytes for each in found if isinstance(each, Progress)) == size


def test_each_kind_is_found_once_and_a_hit_inside_a_word_hides_none(monkeypatch):
    monkeypatch.setattr(matching, "WINDOW_BYTES", 4000)
    text = "Zoë Müllerson, " * 2000 + "Zoe Mueller. Zoë Müller. Zoe Muller. ZOË MÜLLER."
    hits = results(text.encode(), values=["nobody", "Zoë Müller"])
    assert [(hit.value_index, hit.kind, hit.match) for hit in hits] == [
        (1, MatchKind.SPELLING, "Zoe Mueller"),
        (1, MatchKind.EXACT, "Zoë Müller"),
    ]


def test_each_of_many_values_is_found_even_inside_another():
    values = [f"customer-{number}" for number in range(1000)]
    assert {hit.match: hit.kind for hit in results(b"customer-123 and CUSTOMER-7", values=values)} == {
        "customer-1": MatchKind.INSIDE_WORD,
        "customer-12": MatchKind.INSIDE_WORD,
        "customer-123": MatchKind.EXACT,
        "CUSTOMER-7": MatchKind.EXACT,
    }


@pytest.mark.slow
def test_a_thousand_long_names_fit_in_memory():
    chance = random.Random(2)
    values = [" ".join("".join(chance.choices("aeijksuüyh", k=15)) for _ in range(4)) for _ in range(999)]
    hits = results(f"{values[0]}; {values[-1]}; Иван Орлов".encode(), values=[*values, "Ivan Orlov"])
    assert {hit.value_index for hit in hits} == {0, 998, 999}


def test_a_screen_that_fails_does_not_pass_for_no_match(monkeypatch):
    monkeypatch.setattr(screening.re2.Set, "Match", lambda self, text: None)
    with pytest.raises(MemoryError):
        results(VALUE.encode())


@pytest.mark.parametrize(
    ("value", "codecs"),
    [
        ("Zoë Müller", ["cp1252", "cp850", "cp437", "mac_roman", "iso8859_15"]),
        ("Łukasz Dvořák", ["cp1250", "iso8859_2", "cp852", "mac_latin2"]),
        ("Ayşe Yılmaz", ["cp1254", "iso8859_9", "cp857"]),
        ("Jānis Bērziņš", ["cp1257", "iso8859_13", "cp775"]),
        ("Дмитрий Щукин", ["cp1251", "koi8_r", "cp866", "iso8859_5", "mac_cyrillic", "utf-16-le", "utf-16-be"]),
        ("Ελένη Χρήστου", ["cp1253", "iso8859_7", "cp737", "utf-16-be"]),
        ("דוד לוי", ["cp1255", "iso8859_8", "utf-16-le"]),
        ("محمد علي", ["cp1256", "iso8859_6"]),
        ("สมชาย", ["cp874"]),
        ("山田太郎", ["shift_jis", "euc_jp", "iso2022_jp", "utf-16-le", "utf-16-be", "utf-16", "utf-32"]),
        ("王伟", ["gb18030", "gb2312", "utf-16-le"]),
        ("陳大文", ["big5"]),
        ("김민수", ["euc_kr"]),
    ],
)
def test_legacy_text_is_found_as_it_was_written(value, codecs):
    for codec in codecs:
        for text in (value, "id;name\r\n" * 500 + f"7;{value};x\r\n"):
            hits = results(text.encode(codec), values=[value])
            assert [(hit.kind, hit.match) for hit in hits] == [(MatchKind.EXACT, value)], codec


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ("Lukasz Dvorak", "Łukasz Dvořák".encode("cp1250")),
        ("Ivan Orlov", "Орлов;Иван".encode("koi8_r")),
        ("Seán O'Brien", "Sean O’Brien".encode("cp1252")),
        ("+81 90 5550 1234", "電話０９０－５５５０－１２３４".encode("cp932")),
        ("+49 170 5550123", "0170\xa05550123".encode("cp1252")),
        ("Hans Mueller", "UTF-8: é\nHans\n".encode() + "Müller".encode("cp1252")),
    ],
)
def test_another_spelling_is_found_in_legacy_text(value, content):
    assert [hit.kind for hit in results(content, values=[value])] == [MatchKind.SPELLING]


@pytest.mark.parametrize(
    ("value", "text"), [("Hans Müller", "Hans Möller"), ("Hans Muller", "Hans Möller"), ("Ren", "Renée")]
)
def test_a_wrong_codec_does_not_make_someone_else_a_whole_hit(value, text):
    assert {hit.kind for hit in results(text.encode("cp1252"), values=[value])} <= {MatchKind.INSIDE_WORD}


@pytest.mark.parametrize(
    ("value", "content"),
    [("杨杰", b"sha512-Xk2hgpgyyQ7"), ("李明", "한국어 가".encode("euc_kr") + "李明".encode("gb2312"))],
)
def test_two_chinese_characters_that_a_wrong_codec_makes_are_not_whole(value, content):
    [hit] = results(content, values=[value])
    assert (hit.kind, hit.spelling) == (MatchKind.INSIDE_WORD, "in a guessed encoding, perhaps by chance")


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_a_secret_in_utf_16_is_masked_in_the_other_byte_order_too(codec):
    secret = "7531-8642-9753"
    content = b"\x1c" + secret.encode(codec) + b"\x1c"
    assert results(content, values=[secret[2:10]])
    assert results(content, values=[secret[2:10]], secrets=[secret]) == []


def test_a_long_run_of_one_digit_is_judged_once_and_what_follows_is_found():
    text = "2" * 5000 + " or (222) 222-2222"
    kinds = [each.kind for each in Matcher(["+1 222 222 2222"], Secrets()).occurrences(text)]
    assert kinds == [MatchKind.INSIDE_WORD, MatchKind.SPELLING]


def test_a_short_value_in_random_bytes_is_not_whole():
    assert results(b"\x93\x02\xf1\x88 ann \x05\xe0\x9c", values=["Ann"])[0].kind == MatchKind.INSIDE_WORD
    assert results(b"\0\0\x08\x01\x03\x13Ann\x07\x02", values=["Ann"])[0].kind == MatchKind.EXACT


@pytest.mark.parametrize("name", [name for name in SPELLINGS if name != "full width"])
def test_a_secret_is_masked_in_every_reading(name):
    secret = "7531-8642-9753"
    content = SPELLINGS[name](f"Zoë Müller {secret} end")
    [hit] = results(content, values=["Zoë Müller", secret[:9]], secrets=[secret])
    assert hit.value_index == 0
    assert "7531" not in hit.after
    assert "9753" not in hit.after


def test_a_secret_is_masked_in_legacy_text():
    content = "Otto pässword-1234".encode("cp1252")
    [hit] = results(content, values=["Otto", "word-1234"], secrets=["pässword-1234"])
    assert hit.after == " " + "*" * 13


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.text(st.characters(codec="utf-8", exclude_categories=["C", "Z", "M"]), min_size=2, max_size=12), st.binary())
def test_any_value_is_found_as_typed_and_any_bytes_can_be_searched(value, noise):
    assert results(noise + f"\n{value}\n".encode() + noise, values=[value])
