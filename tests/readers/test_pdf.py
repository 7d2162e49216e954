import itertools
import re
import zlib

import pypdfium2 as pdfium
import pytest
from reportlab.lib.pdfencrypt import StandardEncryption

from sandgate_readers import pdf_objects, reasons
from tests.support import documents
from tests.support.documents import draw_picture, pdf_of, picture_of, saved
from tests.support.searching import places, search

NAME = "Zoë Müller"
PAGE = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>%b>>"


def stream(data, keys=b""):
    packed = zlib.compress(data)
    return b"<<%b/Filter/FlateDecode/Length %d>>\nstream\n%b\nendstream" % (keys, len(packed), packed)


def showing(text, keys=b""):
    return stream(b"BT /F 12 Tf 20 20 Td (%b) Tj ET\n" % text.encode("cp1252"), keys)


def with_objects(earlier, objects):
    """Add a revision to a PDF, which has these objects by their numbers."""
    content = earlier
    index = b"xref\n0 1\n0000000000 65535 f \n"
    for number, body in objects.items():
        index += b"%d 1\n%010d 00000 n \n" % (number, len(content))
        content += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    previous = b"".join(b"/Prev " + offset for offset in re.findall(rb"startxref\n(\d+)", earlier)[-1:])
    return content + index + b"trailer\n<</Size 20/Root 1 0 R%b>>\nstartxref\n%d\n%%%%EOF\n" % (previous, len(content))


def written_pdf(*, text="Hello", catalog=b"", page=b"", more=None):
    objects = {
        1: b"<</Type/Catalog/Pages 2 0 R%b>>" % catalog,
        2: b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        3: PAGE % page,
        4: showing(text),
        5: b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
    }
    return with_objects(b"%PDF-1.7\n", objects | (more or {}))


def test_the_parts_of_a_pdf():
    def draw(canvas):
        canvas.drawString(-900, 50, "Outside")
        canvas.textAnnotation("Commented", Rect=(9, 9, 20, 20))
        canvas.linkURL("mailto:zoe@example.org", (30, 30, 50, 50))
        canvas.acroForm.textfield(name="a", value="Filled", fieldFlags="password", annotationFlags="hidden")
        canvas.bookmarkPage("b")
        canvas.addOutlineEntry("Bookmarked", "b")
        canvas.setAuthor(NAME)

    expected = {
        "Outside": "page 2 in f",
        "Commented": "a comment on page 2 in f",
        "zoe@example.org": "a link on page 2 in f",
        "Filled": "a form field on page 2 in f",
        "Bookmarked": "a bookmark in f",
        NAME: "the properties in f",
    }
    hits, gaps = search(pdf_of("First", draw), *expected)
    assert {hit.match: hit.where for hit in hits} == expected
    assert gaps == []


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Write to Zoë Mül-\nler today", NAME),
        ("Write to Zoë Müller-\nLüdenscheidt today", "Zoë Müller-Lüdenscheidt"),
        ("Write to Zoë\nMüller today", NAME),
        ("Write to Zo¨e M¨uller today", NAME),
    ],
)
def test_what_typesetting_does_to_a_name(text, value):
    hits, _ = search(pdf_of(text), value)
    assert ("page 1 in f", "exact") in [(hit.where, hit.kind) for hit in hits]


def test_an_attachment_is_read():
    document = pdfium.PdfDocument(pdf_of("Hello"))
    document.new_attachment("a.docx").set_data(documents.a_docx(NAME))
    assert places(saved(document), NAME) == ["paragraph 1 in a.docx (an attachment) in f"]


@pytest.mark.parametrize(
    ("catalog", "extra", "place"),
    [
        (b"/Metadata 6 0 R", stream(f"<x>{NAME}</x>".encode(), b"/Type/Metadata"), "the hidden data"),
        (b"/OpenAction<</S/JavaScript/JS 6 0 R>>", stream(f"a='{NAME}'".encode()), "the hidden data"),
        (b"/AcroForm<</XFA[(datasets) 6 0 R]>>", stream(f"<x>{NAME}</x>".encode()), "the hidden data"),
        (b"", rb"<</Client(\(Zo\353 M\374ller\))>>", "the hidden data"),
        (b"", b"<</Alt<%b>>>" % f"\ufeff{NAME}".encode("utf-16-be").hex().encode(), "the hidden data"),
        (b"", stream(rb"7 0 <</V(Zo\353 M\374ller)>>", b"/Type/ObjStm/N 1/First 4"), "the hidden data"),
        (b"/AF[<</EF<</F 6 0 R>>>>]", stream(documents.an_rtf(NAME)), "paragraph 1 in an attachment"),
    ],
    ids=["xmp", "script", "xfa", "string", "hex string", "object stream", "file"],
)
def test_what_no_viewer_shows(catalog, extra, place):
    assert places(written_pdf(catalog=catalog, more={6: extra}), NAME) == [f"{place} in f"]


def test_a_stamp_is_read():
    drawn = showing(NAME, b"/Subtype/Form/BBox[0 0 200 50]/Resources<</Font<</F 5 0 R>>>>")
    stamp = b"/Annots[<</Type/Annot/Subtype/Stamp/Rect[100 100 300 150]/AP<</N 6 0 R>>>>]"
    assert places(written_pdf(page=stamp, more={6: drawn}), NAME) == ["page 1 in f"]


def test_text_that_a_later_revision_replaced_is_found():
    content = with_objects(written_pdf(text=NAME), {4: showing("Blacked out")})
    assert places(content, "Blacked out", NAME) == ["page 1 in f", "page 1 of the earlier revision 1 in f"]


@pytest.mark.parametrize("left_over", [showing(NAME), PAGE % b""], ids=["text", "page"])
def test_what_an_editor_left_in_the_file_is_listed(left_over):
    _, gaps = search(written_pdf(more={6: left_over}), NAME)
    assert [gap.why for gap in gaps] == [pdf_objects.REMOVED_TEXT]


def test_a_page_whose_content_is_damaged_is_listed():
    hits, gaps = search(written_pdf(more={4: showing(NAME).replace(b"x\x9c", b"x\x9c\xff")}), NAME)
    assert hits == []
    assert [gap.why for gap in gaps] == [reasons.DAMAGED]


def test_a_pdf_that_needs_a_password_is_listed():
    hits, gaps = search(pdf_of(NAME, encrypt="secret"), NAME)
    assert hits == []
    assert [gap.why for gap in gaps] == [reasons.ENCRYPTED]


def test_a_pdf_that_only_forbids_copying_is_read():
    def draw(canvas):
        canvas.drawString(50, 50, NAME)
        canvas.acroForm.textfield(name="a", tooltip="Tipped")

    content = pdf_of(draw, encrypt=StandardEncryption("", "owner", canCopy=0, strength=128))
    assert places(content, NAME, "Tipped") == ["page 1 in f", "the hidden data in f"]


def test_data_around_a_pdf_is_searched():
    content = b"Before\n" + pdf_of(NAME) + b"After"
    assert len(places(content, NAME, "Before", "After")) == 3


def beside_text(canvas):
    canvas.drawString(50, 700, "Some text")
    draw_picture(canvas, picture_of(NAME))


def under_a_black_box(canvas):
    beside_text(canvas)
    canvas.rect(0, 300, 600, 300, fill=1)


def on_its_side(canvas):
    canvas.rotate(90)
    draw_picture(canvas, picture_of(NAME).rotate(-90, expand=True), bottom=-400)


def through_a_mask(canvas):
    signature = picture_of(NAME, mode="RGBA", paper=(0, 0, 0, 0))
    canvas.drawImage(documents.ImageReader(signature), 50, 50, mask="auto")


@pytest.mark.slow
@pytest.mark.parametrize("draw", [beside_text, under_a_black_box, on_its_side, through_a_mask])
def test_a_picture_on_a_page_is_read(draw):
    assert places(pdf_of(draw), NAME) == ["a picture on page 1 in f"]


def in_strips(canvas):
    picture = picture_of(f"A letter from the bank to {NAME}")
    for top in range(0, picture.height - 5, 5):
        draw_picture(canvas, picture.crop((0, top, picture.width, top + 5)), bottom=400 - top * 0.36)


def as_shapes(canvas):
    canvas.drawString(50, 700, "Some text")
    picture = picture_of(NAME, size=48)
    shape = canvas.beginPath()
    for y in range(picture.height):
        for x in range(picture.width):
            if picture.getpixel((x, y)) < 128:
                shape.rect(50 + x * 0.3, 400 - y * 0.3, 0.3, 0.3)
    canvas.drawPath(shape, stroke=0, fill=1, fillMode=1)


@pytest.mark.slow
@pytest.mark.parametrize("draw", [in_strips, as_shapes])
def test_words_that_are_drawn_in_pieces_are_read(draw):
    assert places(pdf_of(draw), NAME) == ["page 1 in f"]


@pytest.mark.slow
def test_a_font_that_does_not_name_its_letters_is_read_from_the_drawn_page():
    content = pdf_of(NAME, pageCompression=0)
    # Each letter now claims to be a character for private use.
    garbled = re.sub(rb"(<[0-9A-F]{2}> <)00", rb"\1E0", content)
    assert "Zo" not in pdfium.PdfDocument(garbled)[0].get_textpage().get_text_range()
    assert places(garbled, NAME) == ["page 1 in f"]


@pytest.mark.slow
def test_a_chart_is_not_listed():
    def draw(canvas):
        canvas.drawString(50, 700, NAME)
        for series, step in itertools.product(range(6), range(14)):
            canvas.circle(100 + step * 14, 400 + series * 7 + 90 / (step + 1), 2, fill=1)
            canvas.line(100, 390 + step * 10, 290, 390 + step * 10)

    assert places(pdf_of(draw), NAME) == ["page 1 in f"]


def test_a_scanners_text_is_found_though_each_words_last_letter_is_drawn_apart():
    words = b"2 Tc (Zo\xeb M\xfclle) Tj 0 Tc 70.68 0 Td (r) Tj"
    content = written_pdf(more={4: stream(b"BT /F 12 Tf 20 20 Td %b ET\n" % words)})
    assert "Mülle r" in pdfium.PdfDocument(content)[0].get_textpage().get_text_range()
    assert places(content, NAME) == ["page 1 in f"]


def test_a_heading_whose_letters_are_spread_is_found():
    letters = b" -300 ".join(b"(%c)" % letter for letter in NAME.encode("cp1252"))
    content = written_pdf(more={4: stream(b"BT /F 12 Tf 20 20 Td [%b] TJ ET\n" % letters)})
    assert "M ü l l e r" in pdfium.PdfDocument(content)[0].get_textpage().get_text_range()
    assert places(content, NAME) == ["page 1 in f"]
