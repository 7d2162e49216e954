"""A file with a list. It travels in the page's form until the trace starts, so that the server never stores it."""

import re
from dataclasses import dataclass

from django.core import signing

from apps.compliance.value_lists.tables import TOO_MUCH_TEXT, Table, make_table
from apps.compliance.value_lists.workbooks import read_workbook
from apps.core.errors import BadRequest
from apps.core.form_limits import MAX_TEXT_BYTES

MAX_TEXT_FILE_BYTES = 2**20
MAX_WORKBOOK_BYTES = 10 * 2**20
MAX_PACKED_LENGTH = MAX_TEXT_BYTES * 7 // 8  # the rest is for the form's other fields
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of xlsx, xlsb and ods, and of xls
# Many programs export HTML or XML under the name .xls.
OTHER_FORMAT = re.compile(
    rb"(\xef\xbb\xbf)?\s*(%PDF|\{\\rtf|<\?xml|<!doctype|<html|<table|BEGIN:VCARD|\x89PNG|\xff\xd8\xff|\x1f\x8b)",
    re.IGNORECASE,
)
SIGNING_SALT = "list of values"


@dataclass(frozen=True)
class ListFile:
    """A text file keeps its bytes, because the officer may pick another encoding. A workbook keeps its sheets."""

    name: str
    content: bytes
    sheets: list[Table]


def read_list_file(name: str, content: bytes) -> ListFile:
    is_workbook = content.startswith(WORKBOOK_SIGNATURES)
    if len(content) > (MAX_WORKBOOK_BYTES if is_workbook else MAX_TEXT_FILE_BYTES):
        limits = f"{MAX_WORKBOOK_BYTES >> 20} MiB, and a CSV or text file {MAX_TEXT_FILE_BYTES >> 20} MiB"
        raise BadRequest(f"A workbook can have {limits}. Keep only the columns to search for.")
    if is_workbook:
        return ListFile(name, b"", read_workbook(content))
    if OTHER_FORMAT.match(content):
        raise BadRequest("The file is not a workbook, CSV or plain text. Save it as one of those, or paste its values.")
    return ListFile(name, content, [])


def pack(file: ListFile) -> str:
    """Return the file as a form's field. It is signed, so that `unpack` inflates only what was made here."""
    sheets = [(sheet.name, sheet.is_hidden, [list(row.items()) for row in sheet.rows]) for sheet in file.sheets]
    packed = signing.dumps([file.name, file.content.hex(), sheets], salt=SIGNING_SALT, compress=True)
    if len(packed) > MAX_PACKED_LENGTH:
        raise BadRequest(TOO_MUCH_TEXT)
    return packed


def unpack(packed: str) -> ListFile:
    try:
        name, content, sheets = signing.loads(packed, salt=SIGNING_SALT)
    except signing.BadSignature:
        raise BadRequest("The list didn't arrive whole. Choose its file again.") from None
    tables = [make_table(rows, name=sheet, is_hidden=is_hidden) for sheet, is_hidden, rows in sheets]
    return ListFile(name, bytes.fromhex(content), tables)
