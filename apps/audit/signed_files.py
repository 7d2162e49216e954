"""Checking any file that Sandgate signs: an export of the audit log, a receipt or an evidence bundle."""

import codecs
import itertools
from collections.abc import Iterable, Iterator

from apps.audit import offline, signed_rows
from apps.audit.signatures import Unverified
from apps.audit.signed_rows import CheckedFile


def check_file(lines: Iterable[bytes], key: str = "") -> CheckedFile:
    """Check the file with these lines. Raise UnknownFile if it is of none of those kinds, or else Unverified."""
    rest = iter(lines)
    first_line = next(rest, b"").removeprefix(codecs.BOM_UTF8)
    if not first_line:
        raise Unverified("It is empty, so nothing in it is signed.")
    all_lines = itertools.chain([first_line], rest)
    if signed_rows.is_export(first_line.decode(errors="replace")):
        return signed_rows.check_export(_decoded(all_lines), key)
    is_json = first_line.lstrip(b"\xff\xfe\0 \t\r\n")[:1] in (b"{", b"")  # any other file needn't be read into memory
    return CheckedFile(offline.check(b"".join(all_lines) if is_json else b"", key))


def _decoded(lines: Iterator[bytes]) -> Iterator[str]:
    for number, line in enumerate(lines, start=1):
        try:
            yield line.decode()
        except UnicodeDecodeError:
            raise Unverified(f"Line {number:,} is not UTF-8, so the file was changed or saved anew.") from None
