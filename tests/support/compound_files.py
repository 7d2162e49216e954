"""Makers of Office's binary formats, which no installed library writes. Each writes only what its format demands."""

import itertools
import struct

SECTOR_BYTES = 512
SMALL_SECTOR_BYTES = 64
SMALL_STREAM_BYTES = 4096
NONE, END, TABLE = -1, -2, -3
STORAGE, STREAM, ROOT = 1, 2, 5


class Sectors:
    """Equal blocks, and the table that chains them."""

    def __init__(self, size):
        self.size = size
        self.data = b""
        self.table = []

    def add(self, data):
        if not data:
            return END
        first = len(self.table)
        self.data += data + bytes(-len(data) % self.size)
        self.table += [*range(first + 1, len(self.data) // self.size), END]
        return first

    def packed_table(self):
        numbers = self.table + [NONE] * (-len(self.table) % 128)
        return struct.pack(f"<{len(numbers)}i", *numbers)


def compound_file(tree):
    """Return an OLE file. `tree` maps names to bytes, or to such a dict for a folder."""
    large = Sectors(SECTOR_BYTES)
    small = Sectors(SMALL_SECTOR_BYTES)
    entries = []

    def add(name, content):
        entry = {"name": name, "kind": STORAGE, "next": NONE, "child": NONE, "start": 0, "size": 0}
        index = len(entries)
        entries.append(entry)
        if isinstance(content, dict):
            children = [add(key, content[key]) for key in sorted(content, key=lambda key: (len(key), key.upper()))]
            entry["child"] = children[0]
            for child, following in itertools.pairwise(children):
                entries[child]["next"] = following
        else:
            sectors = small if len(content) < SMALL_STREAM_BYTES else large
            entry.update(kind=STREAM, start=sectors.add(content), size=len(content))
        return index

    add("Root Entry", tree)
    entries[0].update(kind=ROOT, start=large.add(small.data), size=len(small.data))
    small_table = small.packed_table()
    small_table_start = large.add(small_table)
    directory_start = large.add(b"".join(map(_directory_entry, entries)))
    table_sectors = [len(large.table) + index for index in range(len(large.table) // 127 + 1)]
    large.table += [TABLE] * len(table_sectors)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack("<16x5H10x", 0x3E, 3, 0xFFFE, 9, 6)
    header += struct.pack("<4i", len(table_sectors), directory_start, 0, SMALL_STREAM_BYTES)
    header += struct.pack("<4i", small_table_start, len(small_table) // SECTOR_BYTES, END, 0)
    header += struct.pack("<109i", *table_sectors, *[NONE] * (109 - len(table_sectors)))
    return header + large.data + large.packed_table()


def _directory_entry(entry):
    name = (entry["name"] + "\0").encode("utf-16-le")
    links = (NONE, entry["next"], entry["child"])
    return struct.pack("<64sHBB3i36xiQ", name, len(name), entry["kind"], 1, *links, entry["start"], entry["size"])


def xls_record(kind, data=b""):
    return struct.pack("<HH", kind, len(data)) + data


def xls_of(cells, *, extra=b""):
    """Return a workbook whose sheet Customers has `cells`, by row and column from 0. `extra` is more records."""

    def start(kind):
        return xls_record(0x809, struct.pack("<4H8x", 0x600, kind, 3515, 1996))

    def head(sheet_offset):
        sheet = xls_record(0x85, struct.pack("<IHBB", sheet_offset, 0, 9, 0) + b"Customers")
        return start(5) + xls_record(0x42, struct.pack("<H", 1200)) + sheet + extra + xls_record(0x0A)

    body = b""
    for (row, column), value in cells.items():
        address = struct.pack("<3H", row, column, 0)
        if isinstance(value, str):
            body += xls_record(0x204, address + struct.pack("<HB", len(value), 1) + value.encode("utf-16-le"))
        else:
            body += xls_record(0x203, address + struct.pack("<d", value))
    return compound_file({"Workbook": head(len(head(0))) + start(0x10) + body + xls_record(0x0A)})


def xlsb_record(kind, data=b""):
    def in_sevens(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + in_sevens(number >> 7)

    return in_sevens(kind) + in_sevens(len(data)) + data


def xlsb_string(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def xlsb_members(cells):
    """Return the members of a binary workbook whose sheet Customers has `cells`, by row and column from 0."""
    rows = [row for row, _ in cells]
    columns = [column for _, column in cells]
    sheet = xlsb_record(129) + xlsb_record(148, struct.pack("<4I", min(rows), max(rows), min(columns), max(columns)))
    sheet += xlsb_record(145)
    for (row, column), value in cells.items():
        sheet += xlsb_record(0, struct.pack("<I13x", row))
        if isinstance(value, str):
            sheet += xlsb_record(6, struct.pack("<I4x", column) + xlsb_string(value))
        else:
            sheet += xlsb_record(5, struct.pack("<I4xd", column, value))
    listed = xlsb_record(156, struct.pack("<II", 0, 1) + xlsb_string("rId1") + xlsb_string("Customers"))
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = (
        '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
        '<Relationship Id="rId1" Type="{}" Target="{}"/></Relationships>'
    )
    return {
        "[Content_Types].xml": '<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types"/>',
        "_rels/.rels": link.format(f"{kinds}/officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": link.format(f"{kinds}/worksheet", "worksheets/sheet1.bin"),
        "xl/workbook.bin": xlsb_record(131) + xlsb_record(143) + listed + xlsb_record(144) + xlsb_record(132),
        "xl/worksheets/sheet1.bin": sheet + xlsb_record(146) + xlsb_record(130),
    }
