import struct

import pytest

from sandgate_readers import html
from tests.support import documents
from tests.support.compound_files import compound_file
from tests.support.documents import picture_of, saved
from tests.support.searching import places, search

NAME = "Zoë Müller"
ESCAPED = rb"Zo\'eb M\'fcller"


@pytest.mark.parametrize(
    ("body", "value", "place"),
    [
        (rb"x\par " + ESCAPED, NAME, "paragraph 2"),
        (rb"\uc2 Zo\u235\'65\'65  M{\b\uc0\u252 }ller", NAME, "paragraph 1"),
        (b"Zo\\'eb M\\'fcl\\-\r\nler", NAME, "paragraph 1"),
        (rb"\mac Zo\'91 M\'9fller", NAME, "paragraph 1"),
        (rb"\ansicpg1250 Dvo\'f8\'e1k", "Dvořák", "paragraph 1"),
        (rb"{\fonttbl{\f1\fcharset204 Arial;}}{\f1 \'c8\'e2\'e0\'ed}", "Иван", "paragraph 1"),
        (rb"\ansicpg932 \'8e\'52\'93c\'91\'be\'98Y", "山田太郎", "paragraph 1"),
        (rb"Zo\'eb{\*\bkmkstart a}{\footnote b} M\'fcller", NAME, "paragraph 1"),
        (rb"Zo\'eb {\deleted M\'fcller}Meier", NAME, "paragraph 1"),
        (rb"{\header %b}" % ESCAPED, NAME, "a header"),
        (rb"{\footnote %b}" % ESCAPED, NAME, "a footnote"),
        (rb"{\*\annotation %b}" % ESCAPED, NAME, "a comment"),
        (rb"{\info{\author %b}{\title x}}" % ESCAPED, NAME, "the properties"),
        (rb"{\*\somethingnew %b}" % ESCAPED, NAME, "paragraph 1"),
        (rb"{\field{\*\fldinst HYPERLINK mailto:zoe@example.org}{\fldrslt her}}", "zoe@example.org", "a field"),
        (rb"}" + ESCAPED, NAME, "paragraph 1"),
    ],
)
def test_what_rtf_can_hold(body, value, place):
    hits, gaps = search(rb"{\rtf1 %b}" % body, value)
    assert [(hit.where, hit.kind) for hit in hits] == [(f"{place} in f", "exact")]
    assert gaps == []


def test_an_object_in_rtf_is_read():
    native = compound_file({"Package": documents.an_xlsx(NAME)})
    data = struct.pack("<III6sIII", 0x501, 2, 6, b"Excel", 0, 0, len(native)) + native
    content = rb"{\rtf1{\object{\*\objdata %b}}}" % data.hex("\n", 40).encode()
    [place] = places(content, NAME)
    assert place.startswith("cell B2 of the sheet Customers in an embedded object")


@pytest.mark.slow
@pytest.mark.parametrize("written", [lambda data: data.hex().encode(), lambda data: rb"\bin%d %b" % (len(data), data)])
def test_a_picture_in_rtf_is_read_and_its_copy_for_old_programs_is_not_listed(written):
    picture = rb"{\*\shppict{\pict\pngblip %b}}" % written(saved(picture_of(NAME), "PNG"))
    content = rb"{\rtf1 %b{\nonshppict{\pict\wmetafile8 0100090000}}}" % picture
    assert places(content, NAME) == ["a picture in paragraph 1 in f"]


@pytest.mark.parametrize(
    ("content", "value", "place"),
    [
        (b"<p>Zo&euml;&nbsp;<b>M</b>&#252;l&shy;<!-- -->ler</p>", NAME, "f"),
        ("<p>Dear</p><p>Zoë<br>Müller</p><p>Hello</p>".encode(), NAME, "f"),
        ("<html></html>Zoë M<i>ü</i>ller".encode(), NAME, "f"),
        ("<p>Zoë M<i>ü</i>ller".encode("cp1252"), NAME, "f"),
        ("<html>Zoë M<i>ü</i>ller".encode("utf-16"), NAME, "f"),
        ("<meta charset=iso-8859-1>Zoë M<i>ü</i>ller".encode(), NAME, "f"),
        ("<meta charset=nonsense>Zoë M<i>ü</i>ller".encode("cp1252"), NAME, "f"),
        ('<meta charset="windows-1250">Dvo<i>ř</i>ák'.encode("cp1250"), "Dvořák", "f"),
        ("<p>Здравствуйте, уважаемый <b>И</b>ван, спасибо большое".encode("cp1251"), "Иван", "f"),
        (("<div>" * 5000 + "Zoë M<i>ü</i>ller").encode(), NAME, "f"),
        (b'<p><img alt="Zo&euml; M&uuml;ller">', NAME, "the markup in f"),
        ("<p><!-- Zoë Müller -->".encode(), NAME, "the markup in f"),
        (rb"<p><script>a = 'Zo\u00eb M\u00fcller'</script>", NAME, "the markup in f"),
    ],
    ids=lambda parameter: ascii(parameter)[:30],
)
def test_what_html_can_hold(content, value, place):
    hits, gaps = search(content, value)
    assert (place, "exact") in [(hit.where, hit.kind) for hit in hits]
    assert gaps == []


def test_a_name_is_found_across_two_cells():
    assert places("<table><tr><td>Zoë<td>Müller</table>".encode(), NAME) == ["f"]


def test_a_name_is_found_where_a_long_page_is_cut_into_pieces():
    content = ("<p>" + " " * (2**20 - 9) + "Zoë M<i>ü</i>ller" + " " * 2**17).encode()
    assert places(content, NAME) == ["f"]


def test_a_piece_of_html_is_known_by_its_name():
    assert places("Dear <b>Zoë</b> Müller".encode(), NAME, name="a.html") == ["a.html"]


def test_binary_data_in_a_page_is_listed():
    _, gaps = search(b"<html>" + bytes(range(256)), NAME)
    assert [gap.why for gap in gaps] == [html.BINARY]


def test_a_long_page_is_not_cut_inside_a_secret():
    secret = "7531-8642-9753"
    content = ("<p>" + " " * (4 * 2**14 - 22) + f"{NAME} {secret} end").encode()
    [hit], _ = search(content, NAME, secrets=[secret])
    assert "7531" not in hit.after
