"""Reading compiled files that have only plain text in them, and of which a workspace can have thousands."""

import struct
from collections.abc import Iterator

from sandgate_readers.parts import File, Part, Raw, Text, tail_of
from sandgate_readers.tables import value_parts

PYC_HEADER_BYTES = 16
PYTHON_3_11 = 3450  # the first version number of its bytecode
IS_SHARED = 0x80
# What follows each of marshal's type codes: a fixed number of bytes, or a length of so many bytes and then the content
FIXED_BYTES = {"N": 0, "T": 0, "F": 0, ".": 0, "r": 4, "y": 16}
STRINGS = {"z": 1, "Z": 1, "a": 4, "A": 4, "u": 4, "t": 4}
COLLECTIONS = {")": 1, "(": 4, ">": 4}


def read_bytecode(file: File) -> Iterator[Part]:
    """Read the constants and names in a pyc file of Python 3.8 or later."""
    for value in _Bytecode(file).values():
        for part in value_parts("", value):
            # Neighbours here weren't neighbours in the source, so no hit may span them.
            yield part._replace(end="\0") if isinstance(part, Text) else part
    yield from tail_of(file, file.stream.tell())


def read_translations(file: File) -> Iterator[Part]:
    """Read a mo file of gettext's. It has two tables, of originals and translations, that say where each text is."""
    data = file.stream.read()
    order = "<" if data.startswith(b"\xde") else ">"
    count, *tables = struct.unpack_from(f"{order}3I", data, 8)
    spans = [struct.unpack_from(f"{order}2I", data, table + 8 * row) for table in tables for row in range(count)]
    first = min(start for _, start in spans)
    end = max(start + length for length, start in spans)
    yield Raw("", [data[first:end]])
    yield from tail_of(file, end + 1)  # each text ends with a zero byte


class _Bytecode:
    """Python's own `marshal` reads only the code of its own version, and a run's Python is seldom the server's."""

    def __init__(self, file: File) -> None:
        self._stream = file.stream
        self._is_since_3_11 = int.from_bytes(self._read(PYC_HEADER_BYTES)[:2], "little") >= PYTHON_3_11

    def values(self, count: int = 1) -> Iterator[object]:
        """Yield the strings, bytes and numbers that are in the next `count` objects."""
        for _ in range(count):
            kind = chr(self._number(1) & ~IS_SHARED)
            if kind in STRINGS:
                yield self._read(self._number(STRINGS[kind])).decode(errors="replace")
            elif kind in FIXED_BYTES:
                self._read(FIXED_BYTES[kind])
            elif kind in COLLECTIONS:
                yield from self.values(self._number(COLLECTIONS[kind]))
            elif kind == ":":  # a slice
                yield from self.values(3)
            elif kind == "c":
                yield from self._code()
            else:
                yield self._bytes_or_number(kind)

    def _code(self) -> Iterator[object]:
        self._read(20 if self._is_since_3_11 else 24)  # counts and flags
        self._skip()  # the instructions
        if self._is_since_3_11:
            yield from self.values(3)  # constants, names and variables
            self._skip()  # the variables' kinds
            yield from self.values(3)  # the file's name, and two of the function
        else:
            yield from self.values(7)
        self._read(4)  # the first line's number
        self._skip()  # the table of lines
        if self._is_since_3_11:
            self._skip()  # the table of exception handlers

    def _bytes_or_number(self, kind: str) -> bytes | float:
        match kind:
            case "s":
                return self._read(self._number(4))
            case "i":
                return self._number(4, signed=True)
            case "g":
                return float(struct.unpack("<d", self._read(8))[0])
            case "l":  # in digits of 15 bits
                return sum(self._number(2) << 15 * place for place in range(abs(self._number(4, signed=True))))
        raise ValueError("an unknown kind of object")

    def _skip(self) -> None:
        list(self.values())

    def _number(self, size: int, *, signed: bool = False) -> int:
        return int.from_bytes(self._read(size), "little", signed=signed)

    def _read(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            raise EOFError
        return data
