"""Makers of documents and pictures that hold a given text."""

import html
import io
import zipfile
from pathlib import Path

import docx
import openpyxl
import pptx
import reportlab
from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

from tests.support import compound_files

# It has the letters of Western Europe. For others, use a kind that is neither a PDF nor a picture.
FONT = str(Path(reportlab.__file__).with_name("fonts") / "Vera.ttf")
pdfmetrics.registerFont(TTFont("Vera", FONT))

ODF_NAMESPACES = " ".join(
    [
        *(
            f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
            for name in ("office", "text", "table", "style", "presentation")
        ),
        'xmlns:draw="urn:oasis:names:tc:opendocument:xmlns:drawing:1.0"',
        'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xlink="http://www.w3.org/1999/xlink"',
    ]
)


def saved(document, *arguments, **options):
    buffer = io.BytesIO()
    document.save(buffer, *arguments, **options)
    return buffer.getvalue()


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content, zipfile.ZIP_STORED if name == "mimetype" else None)
    return buffer.getvalue()


def members_of(package):
    with zipfile.ZipFile(io.BytesIO(package)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def picture_of(text, *, size=32, mode="L", ink="black", paper="white"):
    font = ImageFont.truetype(FONT, size)
    _, _, width, height = ImageDraw.Draw(Image.new("L", (1, 1))).multiline_textbbox((0, 0), text, font, spacing=size)
    picture = Image.new(mode, (int(width) + 2 * size, int(height) + 2 * size), paper)
    ImageDraw.Draw(picture).multiline_text((size, size), text, ink, font, spacing=size)
    return picture


def pdf_of(*pages, **options):
    """Return a PDF. Each page is a text, or a function that draws on ReportLab's canvas."""
    canvas = Canvas(io.BytesIO(), **options)
    for page in pages:
        canvas.setFont("Vera", 11)
        if isinstance(page, str):
            lines = canvas.beginText(50, 780)
            lines.textLines(page)
            canvas.drawText(lines)
        else:
            page(canvas)
        canvas.showPage()
    return canvas.getpdfdata()


def draw_picture(canvas, picture, *, left=50, bottom=400):
    """Draw the picture at 200 dots to the inch."""
    canvas.drawImage(ImageReader(picture), left, bottom, picture.width * 0.36, picture.height * 0.36)


def odf_of(kind, body, **members):
    content = f"<office:document-content {ODF_NAMESPACES}>{_odf_body(kind, body)}</office:document-content>"
    media_type = f"application/vnd.oasis.opendocument.{kind}"
    manifest = (
        '<m:manifest xmlns:m="urn:oasis:names:tc:opendocument:xmlns:manifest:1.0">'
        f'<m:file-entry m:full-path="/" m:media-type="{media_type}"/>'
        '<m:file-entry m:full-path="content.xml" m:media-type="text/xml"/></m:manifest>'
    )
    return zipped({"mimetype": media_type, "content.xml": content, "META-INF/manifest.xml": manifest, **members})


def flat_odf_of(kind, body):
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<office:document {ODF_NAMESPACES} '
        f'office:mimetype="application/vnd.oasis.opendocument.{kind}">{_odf_body(kind, body)}</office:document>'
    ).encode()


def _odf_body(kind, body):
    return f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"


def _odf_paragraph(line):
    start, rest = _halves(line)
    return f"<text:p>{html.escape(start)}<text:span>{html.escape(rest)}</text:span></text:p>"


def _halves(line):
    """Split a line as an editor does where the formatting changes."""
    return line[: len(line) // 2], line[len(line) // 2 :]


def _cells(text):
    return {(row, 1): line for row, line in enumerate(text.splitlines(), 1)}


def a_docx(text):
    document = docx.Document()
    for line in text.splitlines():
        start, rest = _halves(line)
        document.add_paragraph(start).add_run(rest).bold = True
    return saved(document)


def an_xlsx(text):
    workbook = openpyxl.Workbook()
    workbook.active.title = "Customers"
    for (row, column), line in _cells(text).items():
        workbook.active.cell(row + 1, column + 1, line)
    return saved(workbook)


def an_xlsb(text):
    return zipped(compound_files.xlsb_members(_cells(text)))


def an_xls(text):
    return compound_files.xls_of(_cells(text))


def a_pptx(text):
    presentation = pptx.Presentation()
    presentation.slides.add_slide(presentation.slide_layouts[1]).placeholders[1].text = text
    return saved(presentation)


def an_odt(text):
    return odf_of("text", "".join(map(_odf_paragraph, text.splitlines())))


def an_fodt(text):
    return flat_odf_of("text", "".join(map(_odf_paragraph, text.splitlines())))


def an_ods(text):
    row = (
        "<table:table-row><table:table-cell/>"
        '<table:table-cell office:value-type="string">{}</table:table-cell></table:table-row>'
    )
    rows = "".join(row.format(_odf_paragraph(line)) for line in ["", *text.splitlines()])
    return odf_of("spreadsheet", f'<table:table table:name="Customers">{rows}</table:table>')


def an_odp(text):
    box = f"<draw:text-box>{''.join(map(_odf_paragraph, text.splitlines()))}</draw:text-box>"
    return odf_of("presentation", f"<draw:page><draw:frame>{box}</draw:frame></draw:page>")


def an_rtf(text):
    def escaped(char):
        if char == "\n":
            return "\\par\n"
        if char.isascii() and char not in "\\{}":
            return char
        units = memoryview(char.encode("utf-16-le")).cast("h")
        return "".join(f"\\u{unit}?" for unit in units)

    return (r"{\rtf1\ansi\deff0{\fonttbl{\f0 Arial;}}" + "".join(map(escaped, text)) + "}").encode()


def an_html(text):
    lines = [map(html.escape, _halves(line)) for line in text.splitlines()]
    body = "".join(f"<p>{start}<b>{rest}</b></p>\n" for start, rest in lines)
    return f"<!DOCTYPE html>\n<html><body>{body}</body></html>".encode("ascii", "xmlcharrefreplace")


def a_msg(text):
    return compound_files.compound_file(
        {"__properties_version1.0": bytes(32), "__substg1.0_1000001F": text.encode("utf-16-le")}
    )


def a_scan(text):
    return pdf_of(lambda canvas: draw_picture(canvas, picture_of(text)))


def _picture_maker(form):
    return lambda text: saved(picture_of(text), form)


# Each of these is read in full. In a workbook, the lines are in B2, B3 and so on of the sheet Customers.
DOCUMENTS = {
    "pdf": ("letter.pdf", pdf_of),
    "docx": ("letter.docx", a_docx),
    "xlsx": ("customers.xlsx", an_xlsx),
    "xlsb": ("customers.xlsb", an_xlsb),
    "xls": ("customers.xls", an_xls),
    "pptx": ("talk.pptx", a_pptx),
    "odt": ("letter.odt", an_odt),
    "fodt": ("letter.fodt", an_fodt),
    "ods": ("customers.ods", an_ods),
    "odp": ("talk.odp", an_odp),
    "rtf": ("letter.rtf", an_rtf),
    "html": ("page.html", an_html),
    "msg": ("mail.msg", a_msg),
    "scan": ("scan.pdf", a_scan),
    "png": ("screenshot.png", _picture_maker("PNG")),
    "jpeg": ("photo.jpg", _picture_maker("JPEG")),
    "tiff": ("fax.tiff", _picture_maker("TIFF")),
}
READ_BY_TESSERACT = {"scan", "png", "jpeg", "tiff"}
