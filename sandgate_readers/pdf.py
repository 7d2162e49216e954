"""Reading PDF files with PDFium, and their earlier revisions."""

import ctypes
import hashlib
from collections.abc import Callable, Iterator

import pypdfium2 as pdfium
from pypdfium2 import raw

from sandgate_readers import pdf_objects, pdf_pages
from sandgate_readers.parts import File, Inner, Part, Raw, Text, Unread
from sandgate_readers.reasons import DAMAGED, ENCRYPTED

MAX_REVISIONS = 20
MANY_REVISIONS = f"Only the last {MAX_REVISIONS} earlier revisions of a PDF file were read"
ANNOTATION_KEYS = (b"Contents", b"T", b"Subj", b"V")


def read(file: File) -> Iterator[Part]:
    file.stream.seek(0)
    data = file.stream.read()
    # A text is given once, at the first place that has it. Those that a person can look up come first.
    seen: set[bytes] = set()
    for part in _parts(data):
        if isinstance(part, Text | Inner):
            content = part.text.encode(errors="replace") if isinstance(part, Text) else b"".join(part.chunks)
            digest = hashlib.sha256(content).digest()
            if digest in seen:
                continue
            seen.add(digest)
        yield part


def _parts(data: bytes) -> Iterator[Part]:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        yield Unread("", ENCRYPTED if is_locked else DAMAGED)
        yield Raw("", [data])
        return
    with document:
        page_count = len(document)
        revision_ends = _earlier_revision_ends(document, data)
        is_encrypted = raw.FPDF_GetSecurityHandlerRevision(document) != -1  # with an empty password
        objects = pdf_objects.Objects(pdf_objects.decrypted(document) if is_encrypted else data)
        yield from _read_document(document)
    for number, end in list(enumerate(revision_ends, 1))[-MAX_REVISIONS:]:
        yield from _read_revision(f"the earlier revision {number}", data[:end], is_encrypted=is_encrypted)
    if len(revision_ends) > MAX_REVISIONS:
        yield Unread("", MANY_REVISIONS)
    yield from objects.read()
    if before := data.partition(b"%PDF-")[0]:
        yield Raw("the data before the document", [before])
    if objects.page_count > page_count and not revision_ends:
        yield Unread("", pdf_objects.REMOVED_TEXT)


def _earlier_revision_ends(document: pdfium.PdfDocument, data: bytes) -> list[int]:
    """Return where each earlier revision ends. An editor may save by adding to the file, and leave the old text."""
    if data.count(b"%%EOF") < 2:
        return []
    count = raw.FPDF_GetTrailerEnds(document, None, 0)
    ends = (ctypes.c_uint * count)()
    raw.FPDF_GetTrailerEnds(document, ends, count)
    # A file that is laid out for the web has a trailer for its first page, which ends no revision.
    first = 1 if b"/Linearized" in data[:1024] else 0
    return ends[first:-1]


def _read_revision(place: str, data: bytes, *, is_encrypted: bool) -> Iterator[Part]:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError:
        yield Unread(place, DAMAGED)
        return
    with document:
        parts = list(pdf_objects.Objects(pdf_objects.decrypted(document)).read()) if is_encrypted else []
        for part in (*_read_document(document), *parts):
            yield part._replace(place=f"{part.place} of {place}" if part.place else place)


def _read_document(document: pdfium.PdfDocument) -> Iterator[Part]:
    for index in range(len(document)):
        place = f"page {index + 1}"
        try:
            yield from _read_page(document, index, place)
        except pdfium.PdfiumError:
            yield Unread(place, DAMAGED)
    for bookmark in document.get_toc():
        yield Text("a bookmark", _string(raw.FPDFBookmark_GetTitle, bookmark))
    for key in document.METADATA_KEYS:
        if text := _string(raw.FPDF_GetMetaText, document, key.encode()):
            yield Text("the properties", text)
    for index in range(document.count_attachments()):
        yield _attachment("an attachment", document.get_attachment(index))


def _read_page(document: pdfium.PdfDocument, index: int, place: str) -> Iterator[Part]:
    page = document[index]
    try:
        annotations = [_annotation(document, page, number, place) for number in range(raw.FPDFPage_GetAnnotCount(page))]
        notes = [part for annotation in annotations for part in annotation]
        # Stamps, signatures and fields draw text and pictures of their own. This makes them part of the page.
        if annotations and raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
            page.close()
            page = document[index]
        yield from pdf_pages.read_page(page, place)
        yield from notes
    finally:
        page.close()


def _annotation(document: pdfium.PdfDocument, page: pdfium.PdfPage, number: int, page_place: str) -> Iterator[Part]:
    annotation = raw.FPDFPage_GetAnnot(page, number)
    try:
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        place = f"a form field on {page_place}" if kind == raw.FPDF_ANNOT_WIDGET else f"a comment on {page_place}"
        for key in ANNOTATION_KEYS:
            if text := _string(raw.FPDFAnnot_GetStringValue, annotation, key):
                yield Text(place, text)
        if kind == raw.FPDF_ANNOT_LINK:
            action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation))
            if address := _string(raw.FPDFAction_GetURIPath, document, action, encoding="utf-8"):
                yield Text(f"a link on {page_place}", address)
        elif attached := raw.FPDFAnnot_GetFileAttachment(annotation):
            yield _attachment(f"an attachment on {page_place}", pdfium.PdfAttachment(attached, document))
    finally:
        raw.FPDFPage_CloseAnnot(annotation)


def _attachment(place: str, attachment: pdfium.PdfAttachment) -> Part:
    try:
        return Inner(place, _string(raw.FPDFAttachment_GetName, attachment), [bytes(attachment.get_data())])
    except pdfium.PdfiumError:
        return Unread(place, DAMAGED)


def _string(getter: Callable[..., int], *arguments: object, encoding: str = "utf-16-le") -> str:
    """Call one of PDFium's functions that first give a string's length, and then fill a buffer with it."""
    length = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(length)
    getter(*arguments, ctypes.cast(buffer, getter.argtypes[-2]), length)  # type: ignore[attr-defined]
    return buffer.raw.decode(encoding, errors="replace").rstrip("\0")
