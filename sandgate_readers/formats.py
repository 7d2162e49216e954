"""Telling what a file is. Only this module and `parts` are also used outside the sandbox."""

import os
import re

START_BYTES = 4096  # enough of a file to tell its format
# Text has no control characters but those from bell to carriage return, DOS's end of file, and escape.
TEXT_BYTES = bytes([*range(0x07, 0x0E), 0x1A, 0x1B, *range(0x20, 0x100)])
TAR = rb".{257}ustar[\0 ]"
MAIL_HEADER = rb"[!-9;-~]{1,80}:[^\n]*\n(?:[ \t][^\n]*\n)*"
# Many kinds of text start with lines of "Name: value". Mail has one name of each of these two groups among them.
HAS_ORIGIN = rb"(?=(?:%b)*?(?i:from|received|return-path|mime-version):)" % MAIL_HEADER
HAS_DETAIL = rb"(?=(?:%b)*?(?i:date|subject|message-id|content-type|content-transfer-encoding):)" % MAIL_HEADER
# A byte order mark, then empty lines or the line in which Apple Mail notes the message's length
BEFORE_MAIL = rb"(?:\xef\xbb\xbf)?(\d+ *\n|\s*\n)?"
PICTURES = (
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]|BM.{12}[\x0c\x28\x38\x6c\x7c]\0\0\0|RIFF.{4}WEBP"
    rb"|.{4}ftypavi[fs]|\0\0\0\x0cjP  |\0\0\x01\0[\x01-\x20]\0.{3}\0|P[456]\n(?:#[^\n]*\n)*\d+\s\d+\n"
)
# A byte order mark, an XML declaration and comments
BEFORE_MARKUP = rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?(?:<!--[^>]*>\s*)*"
HTML = rb"(?i:<!doctype html|<(?:html|head|body|meta|div|p|table|h1|svg)[\s>])"
HTML_IN_UTF16 = rb"(?:\xff\xfe|\xfe\xff\0)[\s\0]*(?i:<\0h\0t\0m\0l|<\0!\0d\0o\0c)"

# Each reader, as "module:function", with the pattern of its files' first bytes. The first that matches reads the file.
SIGNATURES = {
    "archives:read_tar": TAR,
    "archives:read_zip": rb"(?:#![^\n]*\n)?PK\x03\x04|PK\x05\x06",
    "compressed:read_gzip": rb"\x1f\x8b\x08",
    "compressed:read_bzip2": rb"BZh[1-9]1AY",
    "compressed:read_xz": rb"\xfd7zXZ\0",
    "compressed:read_zlib": rb"x[\x01\x9c\xda]|x\^(?=.*[\0-\x06\x0e-\x19])",  # a text can start with "x^"
    "git:read_pack": rb"PACK\0\0\0[\x02\x03]",
    "git:read_bundle": rb"# v[23] git bundle\n",
    "git:read_index": rb"DIRC\0\0\0",
    "git:read_lookup_table": rb"\xfftOc\0|RIDX\0|MIDX\x01|CGPH\x01|BITM\0|MTME\0",
    "compiled:read_bytecode": rb".[\x0d-\x0f]\r\n[\0-\x03]\0\0\0.{8}[c\xe3]",
    "compiled:read_translations": rb"\xde\x12\x04\x95|\x95\x04\x12\xde",
    "sqlite:read": rb"SQLite format 3\0",
    "parquet:read": rb"PAR1[\x15\x00-\x06]",
    "pictures:read": PICTURES,
    "ole:read": rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "rtf:read": rb"(?:\xef\xbb\xbf)?\s*\{\\rtf",
    "opendocument:read": BEFORE_MARKUP + rb"<office:document\s",
    "office_text:read": BEFORE_MARKUP + rb"<\?mso-application",
    "html:read": BEFORE_MARKUP + HTML + b"|" + HTML_IN_UTF16,
    "mail:read_mailbox": rb"From [^\n]*\n" + MAIL_HEADER,
    "mail:read_message": BEFORE_MAIL + HAS_ORIGIN + HAS_DETAIL,
    # Viewers allow other data before a PDF, such as a web server's headers.
    "pdf:read": rb"%PDF-\d|.{1,1024}?%PDF-\d\.\d *[\r\n]",
}
# For text that has no signature
SUFFIXES = {
    ".eml": "mail:read_message",
    ".htm": "html:read",
    ".html": "html:read",
    ".xhtml": "html:read",
    ".svg": "html:read",
    ".mht": "mail:read_message",
    ".mhtml": "mail:read_message",
}

_READERS = list(SIGNATURES)
_ANY_SIGNATURE = re.compile(
    b"|".join(b"(?P<reader%d>%b)" % (number, pattern) for number, pattern in enumerate(SIGNATURES.values())), re.DOTALL
)


def reader_name(name: str, start: bytes) -> str | None:
    """Return the name of the file's reader, or None if it is plain text or of a format that has none."""
    if match := _ANY_SIGNATURE.match(start[:START_BYTES]):
        return _READERS[int(str(match.lastgroup).removeprefix("reader"))]
    return None if has_binary(start[:START_BYTES]) else reader_by_suffix(name)


def reader_by_suffix(name: str) -> str | None:
    return SUFFIXES.get(os.path.splitext(name)[1].lower())


def has_binary(data: bytes) -> bool:
    return bool(data.translate(None, TEXT_BYTES))
