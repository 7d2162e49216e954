"""Turning a database's row into parts. SQLite and Parquet share this, and bytecode for its constants."""

from collections.abc import Iterator, Sequence

from sandgate_readers import formats
from sandgate_readers.parts import Inner, Part, Text

MAX_SHORT_BLOB_BYTES = 64  # such as an id or a hash, which would otherwise be listed once in each row


def row_parts(row_place: str, columns: Sequence[str], values: Sequence[object]) -> Iterator[Part]:
    for column, value in zip(columns, values, strict=True):
        if value is not None:
            yield from value_parts(f"the column {column} of {row_place}", value)
    yield Text(row_place, "")


def value_parts(place: str, value: object) -> Iterator[Part]:
    if isinstance(value, str):
        yield _text_part(place, value)
    elif isinstance(value, bytes):
        yield _blob_part(place, value)
    elif isinstance(value, float) and value.is_integer():
        yield Text(place, str(int(value)), "\t")
    elif isinstance(value, dict):
        yield from value_parts(place, list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from value_parts(place, item)
    elif value is not None:
        yield Text(place, str(value), "\t")


def _blob_part(place: str, blob: bytes) -> Part:
    if len(blob) <= MAX_SHORT_BLOB_BYTES and formats.has_binary(blob) and not formats.reader_name("", blob):
        return Text(place, blob.decode(errors="replace"), "\t")
    return Inner(place, "", [blob])


def _text_part(place: str, text: str) -> Part:
    """A column of text can hold whole documents, such as mail or web pages."""
    if len(text) > MAX_SHORT_BLOB_BYTES:
        content = text.encode(errors="surrogateescape")
        if formats.reader_name("", content):
            return Inner(place, "", [content])
    return Text(place, text, "\t")
