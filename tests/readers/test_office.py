import datetime
import io
import struct

import compressed_rtf
import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from openpyxl.comments import Comment
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from apps.compliance.search.results import MatchKind
from sandgate_readers import binary_sheets, ole, reasons
from tests.support import documents
from tests.support.compound_files import compound_file, xls_of, xls_record, xlsb_members, xlsb_record, xlsb_string
from tests.support.documents import members_of, odf_of, picture_of, saved, zipped
from tests.support.searching import places, search

NAME = "Zoë Müller"
WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
LINK_TYPES = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def whys(content):
    return [gap.why for gap in search(content, NAME)[1]]


def run(text, element="t"):
    return f'<w:r><w:{element} xml:space="preserve">{text}</w:{element}></w:r>'


def docx_with(runs):
    document = docx.Document()
    document.add_paragraph("First")._p.addnext(parse_xml(f"<w:p {WORD}>{runs}</w:p>"))
    return saved(document)


def test_a_name_is_found_in_the_rows_of_a_form():
    document = docx.Document()
    table = document.add_table(rows=0, cols=2)
    for label, value in (("First name", "Zoë"), ("Last name", "Müller")):
        cells = table.add_row().cells
        cells[0].text = label
        cells[1].text = value
    [hit] = search(saved(document), NAME)[0]
    assert (hit.kind, hit.spelling) == (MatchKind.SPELLING, "in neighbouring fields")


def with_member(package, name, content, kind, *, links="word/_rels/document.xml.rels"):
    members = members_of(package)
    link = f'<Relationship Id="added" Type="{LINK_TYPES}/{kind}" Target="/{name}"/></Relationships>'
    return zipped({**members, name: content, links: members[links].replace(b"</Relationships>", link.encode())})


def xlsx_with(change):
    workbook = openpyxl.Workbook()
    workbook.active.title = "A"
    change(workbook.active)
    return saved(workbook)


CHANGE = f"{run('Zoë ')}<w:del>{run('Müller', 'delText')}</w:del><w:ins>{run('Meier')}</w:ins>"


@pytest.mark.parametrize(
    ("runs", "value", "place"),
    [
        (CHANGE, NAME, "a tracked change in paragraph 2"),
        (CHANGE, "Zoë Meier", "paragraph 2"),
        (f'<w:ins w:author="{NAME}">{run("x")}</w:ins>', NAME, "paragraph 2"),
        (f"{run('Zoë')}<w:r><w:tab/></w:r>{run('Müller')}", NAME, "paragraph 2"),
        (f"{run('Ann')}<w:r><w:noBreakHyphen/></w:r>{run('Marie')}", "Ann-Marie", "paragraph 2"),
        (run("HYPERLINK mailto:zoe@", "instrText") + run("example.org", "instrText"), "zoe@example.org", "paragraph 2"),
        (f"<w:txbxContent><w:p>{run(NAME)}</w:p></w:txbxContent>", NAME, "a text box in paragraph 2"),
        (f"{run('Zoë M')}<w:txbxContent><w:p>{run('x')}</w:p></w:txbxContent>{run('üller')}", NAME, "paragraph 2"),
        ('<w:textInput><w:default w:val="4711"/></w:textInput>', "4711", "paragraph 2"),
    ],
)
def test_what_a_word_paragraph_can_hold(runs, value, place):
    assert places(docx_with(runs), value) == [f"{place} in f"]


def test_the_parts_of_a_word_file():
    document = docx.Document()
    document.add_comment(document.add_paragraph().add_run("x"), "Commented", author="Commenter")
    document.sections[0].header.paragraphs[0].text = "Above"
    document.sections[0].footer.paragraphs[0].text = "Below"
    document.core_properties.last_modified_by = "Editor"
    document.styles.add_style("Styled", 1)
    document.part.relate_to("mailto:zoe@example.org", f"{LINK_TYPES}/hyperlink", is_external=True)
    notes = f"<w:footnotes {WORD}><w:footnote><w:p>{run('Noted')}</w:p></w:footnote></w:footnotes>"
    content = with_member(saved(document), "word/footnotes.xml", notes, "footnotes")
    content = with_member(content, "customXml/item9.xml", '<order customer="4711"/>', "customXml")
    content = with_member(content, "word/embeddings/a.xlsx", documents.an_xlsx("Embedded"), "package")
    expected = {
        "Commented": "a comment in f",
        "Commenter": "a comment in f",
        "Above": "a header in f",
        "Below": "a footer in f",
        "Editor": "the properties in f",
        "Styled": "the styles in f",
        "zoe@example.org": "a link in f",
        "Noted": "a footnote in f",
        "4711": "the custom data in f",
        "Embedded": "cell B2 of the sheet Customers in word/embeddings/a.xlsx in f",
    }
    hits, gaps = search(content, *expected)
    assert {hit.match: hit.where for hit in hits} == expected
    assert gaps == []


def test_documents_from_one_template_are_told_apart_by_what_was_added_to_it():
    def with_style(name):
        document = docx.Document()
        document.styles.add_style(name, 1)
        return saved(document)

    assert places(with_style("Someone"), NAME) == []
    assert places(with_style(NAME), NAME) == ["the styles in f"]
    assert places(with_style("Someone"), NAME) == []


def test_a_thumbnail_a_font_and_a_printers_settings_are_not_listed():
    content = with_member(documents.a_docx("x"), "word/fonts/a.odttf", b"OTTO\0\1", "font")
    content = with_member(content, "word/printerSettings/a.bin", b"\0\1\2", "printerSettings")
    assert "docProps/thumbnail.jpeg" in members_of(content)
    assert search(content, "Otto") == ([], [])


@pytest.mark.slow
def test_a_thumbnail_that_is_large_enough_to_read_is_read():
    thumbnail = saved(picture_of(f"A letter from the bank to {NAME}"), "JPEG")
    content = zipped({**members_of(documents.a_docx("x")), "docProps/thumbnail.jpeg": thumbnail})
    assert places(content, NAME) == ["docProps/thumbnail.jpeg in f"]


def test_a_file_that_was_put_into_a_document_is_read_or_listed():
    hits, gaps = search(zipped({**members_of(documents.a_docx("x")), "a.txt": NAME, "b.dat": b"\0\1"}), NAME)
    assert [hit.where for hit in hits] == ["a.txt in f"]
    assert [gap.where for gap in gaps] == ["b.dat in f"]


def test_a_broken_part_is_listed_and_the_others_are_read():
    hits, gaps = search(with_member(documents.a_docx(NAME), "word/header1.xml", "<a><b>", "header"), NAME)
    assert [hit.where for hit in hits] == ["paragraph 1 in f"]
    assert [(gap.where, gap.why) for gap in gaps] == [("a header in f", reasons.DAMAGED)]


def test_word_saved_as_one_xml_file():
    content = f'<?xml version="1.0"?><?mso-application progid="Word.Document"?><w:p {WORD}>{CHANGE}</w:p>'
    assert places(content.encode(), "Zoë Meier") == ["paragraph 1 in f"]


@pytest.mark.parametrize(
    ("stored", "number_format", "value"),
    [
        (491705550123.0, "0.00E+00", "491705550123"),
        (1e16, "General", "10000000000000000"),
        (4711, "000000", "004711"),
        (4711, "000000", "4711"),
        (123456789, "000\\-00\\-0000", "123-45-6789"),
        (datetime.date(1985, 3, 12), "dd.mm.yyyy", "1985-03-12"),
    ],
)
def test_a_number_in_a_cell_is_read_as_a_person_types_it(stored, number_format, value):
    def fill(sheet):
        sheet["C3"] = stored
        sheet["C3"].number_format = number_format

    assert "cell C3 of the sheet A in f" in places(xlsx_with(fill), value)


@pytest.mark.parametrize("make", [xls_of, lambda cells: zipped(xlsb_members(cells))])
def test_numbers_and_addresses_in_binary_workbooks(make):
    hits, _ = search(make({(2, 3): 491705550123.0, (40, 27): 4711.0}), "491705550123", "4711")
    assert [(hit.where, hit.after) for hit in hits] == [
        ("cell D3 of the sheet Customers in f", ""),
        ("cell AB41 of the sheet Customers in f", ""),
    ]


def test_the_parts_of_a_workbook():
    def fill(sheet):
        sheet.append(["Zoë", "Müller", '=IF(1=2,"Computed","")'])
        sheet["A1"].comment = Comment("Commented", "Commenter")
        sheet["B1"].hyperlink = "mailto:zoe@example.org"
        sheet.oddHeader.center.text = "Above"
        hidden = sheet.parent.create_sheet("Secretive")
        hidden.sheet_state = "veryHidden"
        hidden["A1"] = "near"
        hidden["XFD1048576"] = "Faraway"

    expected = {
        "Computed": "the formula in cell C1 of the sheet A in f",
        "Commented": "the comment on cell A1 of the sheet A in f",
        "Commenter": "a comment in the sheet A in f",
        "zoe@example.org": "a link in the sheet A in f",
        "Above": "a header or footer of the sheet A in f",
        "Secretive": "f",
        "Faraway": "cell XFD1048576 of the sheet Secretive in f",
        "Zoë\tMüller": "cell A1 of the sheet A in f",
    }
    hits, gaps = search(xlsx_with(fill), *(value.replace("\t", " ") for value in expected))
    assert sorted(hit.where for hit in hits) == sorted(expected.values())
    assert gaps == []


def test_what_a_workbook_keeps_of_deleted_cells():
    strings = "<sst><si><r><t>Zoë M</t></r><r><t>üller</t></r></si><si><t>Shown</t></si></sst>"
    members = members_of(documents.an_xlsx("x"))
    members["xl/worksheets/sheet1.xml"] = '<worksheet><row><c/><c t="s"><v>1</v></c></row></worksheet>'
    links = "xl/_rels/workbook.xml.rels"
    content = with_member(zipped(members), "xl/strings.xml", strings, "sharedStrings", links=links)
    content = with_member(content, "xl/cache.xml", '<r><n v="4711"/></r>', "pivotCacheRecords", links=links)
    assert places(content, "Shown", "4711", NAME) == [
        "cell B1 of the sheet Customers in f",
        "the data of a pivot table in f",
        "text that no cell shows in f",
    ]


def test_a_binary_workbook_with_a_far_away_cell_is_listed_and_its_text_is_searched():
    hits, gaps = search(zipped(xlsb_members({(0, 0): 1.0, (1_000_000, 16_000): NAME})), NAME)
    assert NAME in [hit.match for hit in hits]
    assert [gap.why for gap in gaps] == [binary_sheets.FAR_APART]


def test_comments_in_binary_workbooks():
    xls = xls_of({(0, 0): 1.0}, extra=xls_record(0x1B6) + xls_record(0x3C, b"\1" + "Dvořák".encode("utf-16-le")))
    comment = xlsb_record(637, b"\0" + xlsb_string("Dvořák")) + xlsb_record(636)
    xlsb = zipped(xlsb_members({(0, 0): 1.0}))
    xlsb = with_member(xlsb, "xl/comments1.bin", comment, "comments", links="xl/_rels/workbook.bin.rels")
    for content in (xls, xlsb):
        assert "exact" in [hit.kind for hit in search(content, "Dvořák")[0]]


@pytest.mark.slow
def test_a_picture_in_an_old_workbook():
    picture = bytes(17) + saved(picture_of(NAME), "PNG")
    drawing = struct.pack("<HHI", 0x6E00, 0xF01E, len(picture)) + picture
    content = xls_of({(0, 0): 1.0}, extra=xls_record(0xEB, drawing[:900]) + xls_record(0x3C, drawing[900:]))
    assert places(content, NAME) == ["a picture in f"]


def test_slides_are_numbered_as_they_are_shown():
    presentation = pptx.Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[1])
    presentation.slides.add_slide(presentation.slide_layouts[1])
    slide.shapes.title.text = "Titled"
    slide.shapes.title._element.nvSpPr.cNvPr.set("descr", "Described")
    slide.notes_slide.notes_text_frame.text = "Spoken"
    chart = CategoryChartData()
    chart.categories = ["Charted"]
    chart.add_series("Sales", [1])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, chart)
    order = presentation.slides._sldIdLst
    order.append(order[0])
    assert places(saved(presentation), "Titled", "Described", "Spoken", "Charted") == [
        "slide 2 in f",
        "slide 2 in f",
        "the notes in slide 2 in f",
        "a chart in slide 2 in f",
        "cell A2 of the sheet Sheet1 in ppt/embeddings/Microsoft_Excel_Sheet1.xlsx (a chart in slide 2) in f",
    ]


@pytest.mark.parametrize("make", [odf_of, documents.flat_odf_of])
@pytest.mark.parametrize(
    ("kind", "body", "value", "place"),
    [
        ("text", "<text:p/><text:h>Zoë<text:s/>Müller</text:h>", NAME, "paragraph 2"),
        (
            "text",
            "<text:p>Zoë M<office:annotation><dc:creator>A</dc:creator></office:annotation>üller</text:p>",
            NAME,
            "paragraph 1",
        ),
        ("text", f"<text:p><text:note><text:p>{NAME}</text:p></text:note></text:p>", NAME, "a note in paragraph 1"),
        ("text", f"<text:tracked-changes><text:p>{NAME}</text:p></text:tracked-changes>", NAME, "a tracked change"),
        ("text", '<text:p><text:a xlink:href="mailto:zoe@example.org"/></text:p>', "zoe@example.org", "paragraph 1"),
        (
            "presentation",
            f"<draw:page/><draw:page><presentation:notes><text:p>{NAME}</text:p></presentation:notes></draw:page>",
            NAME,
            "the notes in slide 2",
        ),
        (
            "spreadsheet",
            '<table:table table:name="A"><table:table-row table:number-rows-repeated="999999"/><table:table-row>'
            '<table:table-cell table:number-columns-repeated="26"/><table:table-cell office:value="491705550123">'
            "<text:p>4.92E+11</text:p></table:table-cell></table:table-row></table:table>",
            "491705550123",
            "cell AA1000000 of the sheet A",
        ),
    ],
)
def test_what_an_opendocument_file_can_hold(make, kind, body, value, place):
    assert places(make(kind, body), value) == [f"{place} in f"]


def test_the_other_members_of_an_opendocument_file():
    chart = members_of(documents.an_odt(NAME))["content.xml"]
    members = {
        "Object 1/content.xml": chart,
        "ObjectReplacements/Object 1": b"VCLMTF\1\0",
        "Thumbnails/thumbnail.png": saved(Image.effect_noise((362, 512), 60), "PNG"),
        "layout-cache": b"\1\0\1\0",
    }
    assert places(odf_of("text", "", **members), NAME) == ["the embedded Object 1 in f"]


def test_encrypted_documents_are_listed():
    manifest = {"META-INF/manifest.xml": "<manifest><file-entry><encryption-data/></file-entry></manifest>"}
    assert whys(odf_of("text", "", **manifest)) == [reasons.ENCRYPTED]
    assert whys(compound_file({"EncryptionInfo": b"\4", "EncryptedPackage": b"\1"})) == [reasons.ENCRYPTED]
    assert whys(xls_of({(0, 0): 1.0}, extra=xls_record(0x2F, b"\1\0" * 27))) == [reasons.ENCRYPTED]


def test_an_old_word_file_is_searched_and_listed():
    content = compound_file({"WordDocument": f"{NAME}\r".encode("cp1252") + "\0Łukasz Dvořák\r".encode("utf-16-le")})
    hits, gaps = search(content, NAME, "Łukasz Dvořák")
    assert {hit.match for hit in hits} >= {NAME, "Łukasz Dvořák"}
    assert [gap.why for gap in gaps] == [ole.OLD_FORMAT]


def test_macros_are_listed():
    macros = compound_file({"VBA": {"Module1": b"\1\2"}, "PROJECT": b"ID"})
    assert whys(with_member(documents.a_docx("x"), "word/vbaProject.bin", macros, "vbaProject")) == [ole.MACROS]


def test_a_file_that_was_dragged_into_a_document():
    inner = documents.pdf_of(NAME)
    native = b"\2\0a.pdf\0C:\\a.pdf\0\0\0\3\0" + struct.pack("<I2sI", 2, b"t", len(inner)) + inner
    embedded = compound_file({"\1Ole": bytes(20), "\1Ole10Native": struct.pack("<I", len(native)) + native})
    content = with_member(documents.a_docx("x"), "word/a.bin", embedded, "oleObject")
    assert places(content, NAME) == ["page 1 in a.pdf (an embedded object) in word/a.bin in f"]


def test_the_parts_of_a_mail_from_outlook():
    attachment = {
        "__substg1.0_3707001F": "a.docx".encode("utf-16-le"),
        "__substg1.0_37010102": documents.a_docx("Attached"),
    }
    forwarded = {"__substg1.0_3701000D": {"__substg1.0_1000001F": "Forwarded".encode("utf-16-le")}}
    message = {
        "__properties_version1.0": bytes(32) + struct.pack("<IIQ", 0x3FFD0003, 0, 1250),
        "__substg1.0_0037001E": "Łukasz Dvořák".encode("cp1250"),
        "__substg1.0_10090102": compressed_rtf.compress(documents.an_rtf(NAME)),
        "__substg1.0_10130102": b"<b>For</b>matted",
        "__attach_version1.0_#00000000": attachment,
        "__attach_version1.0_#00000001": forwarded,
    }
    expected = {
        "Łukasz Dvořák": "the headers in f",
        NAME: "paragraph 1 in body.rtf (the body) in f",
        "Formatted": "body.html (the body) in f",
        "Attached": "paragraph 1 in a.docx (attachment 1) in f",
        "Forwarded": "the body of attachment 2 in f",
    }
    hits, gaps = search(compound_file(message), *expected)
    assert {hit.match: hit.where for hit in hits} == expected
    assert gaps == []


@pytest.mark.slow
def test_a_picture_on_a_slide():
    presentation = pptx.Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[1])
    slide.shapes.add_picture(io.BytesIO(saved(picture_of(NAME), "PNG")), 0, 0)
    assert places(saved(presentation), NAME) == ["ppt/media/image1.png (slide 1) in f"]


def test_text_in_an_old_format_loses_no_letter_of_its_own():
    secret = "7531-8642-9753"
    stream = "\0\0\0".join([f"{secret}ą", "Иванова"]).encode("utf-16-le")
    hits, _ = search(compound_file({"WordDocument": stream}), secret[1:9], "Иванов", secrets=[secret])
    assert [(hit.match, hit.kind) for hit in hits] == [("Иванов", "inside_word")]
