"""Reading a Parquet file. Its library comes with the extra `parquet`."""

from collections.abc import Iterator

import pyarrow
import pyarrow.parquet

from sandgate_readers.parts import File, Part, Raw, Text
from sandgate_readers.tables import row_parts

ROWS_AT_ONCE = 1000


def read(file: File) -> Iterator[Part]:
    table = pyarrow.parquet.ParquetFile(file.stream, pre_buffer=False)
    yield Text("the names of the columns", "\n".join(column.path for column in table.schema))
    for key, value in (table.metadata.metadata or {}).items():
        yield Raw("the metadata", [key, b"\n", value])
    number = 0
    for batch in table.iter_batches(ROWS_AT_ONCE, use_threads=False):
        names = batch.schema.names
        for row in zip(*(_values_of(column) for column in batch.columns), strict=True):
            number += 1
            yield from row_parts(f"row {number}", names, row)


def _values_of(column: pyarrow.Array) -> list[object]:
    # Python's own types can't hold nanoseconds, and the sandbox may lack the time zone.
    if pyarrow.types.is_temporal(column.type):
        column = column.cast(pyarrow.string())
    return column.to_pylist()
