"""Reading an SQLite database: its rows, and then its bytes, in which deleted rows stay."""

import contextlib
import sqlite3
from collections.abc import Iterator

from sandgate_readers.parts import File, Part, Raw, Text, Unread, tail_of
from sandgate_readers.tables import row_parts


def read(file: File) -> Iterator[Part]:
    with file.on_disk() as path, contextlib.closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
        database.execute("PRAGMA trusted_schema = OFF")
        database.text_factory = _text_or_bytes
        schema = database.execute("SELECT type, name, rootpage, sql FROM sqlite_master").fetchall()
        for kind, name, root_page, definition in schema:
            yield Text(f"the definition of {name}", definition or "")
            if kind == "table" and root_page:  # a virtual table has no page, and keeps its rows in ordinary tables
                yield from _table(database, name)
        [[size]] = database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    yield from tail_of(file, size)
    yield Raw("a deleted row or another part of the database", file.chunks())


def _table(database: sqlite3.Connection, name: str) -> Iterator[Part]:
    quoted = name.replace('"', '""')
    try:
        rows = database.execute(f'SELECT * FROM "{quoted}"')
        columns = [description[0] for description in rows.description]
        for number, row in enumerate(rows, start=1):
            yield from row_parts(f"row {number} of the table {name}", columns, row)
    except sqlite3.DatabaseError:
        yield Unread(f"the table {name}", "A table is damaged, and was searched only in part")


def _text_or_bytes(data: bytes) -> str | bytes:
    """SQLite stores any bytes as text. Those that aren't UTF-8 are searched as a file, in every likely encoding."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
