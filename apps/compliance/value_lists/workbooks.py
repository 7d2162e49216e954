"""Reading a workbook in a process of its own.

A workbook of a few kilobytes can make calamine ask for gigabytes and abort, which would end the web process. The web
process has no bubblewrap in a container, so the child gets limits and an empty environment in place of a sandbox.
"""

import json
import subprocess
import sys
import threading

from apps.compliance.value_lists import workbook_reader
from apps.compliance.value_lists.tables import MAX_CELLS, TOO_MANY_CELLS, TOO_MUCH_TEXT, Table, make_table
from apps.core.errors import BadRequest

MEMORY_BYTES = 512 * 2**20
SECONDS = 30
MAX_SHEETS = 50
EXCEPTION_STATUS = 1
ADVICE = "Copy the values into a new workbook, or save them as CSV."
REFUSALS = {
    workbook_reader.TOO_MANY_CELLS_STATUS: TOO_MANY_CELLS,
    workbook_reader.TOO_MUCH_TEXT_STATUS: TOO_MUCH_TEXT,
    EXCEPTION_STATUS: f"The file has a password, is damaged, or is not an xlsx, xls, xlsb or ods workbook. {ADVICE}",
}
TOO_COSTLY = f"The workbook takes too much memory or time to read. A cell may lie far outside its table. {ADVICE}"

_readers = threading.BoundedSemaphore(2)  # which limits the memory of all of them together


def read_workbook(content: bytes) -> list[Table]:
    """Return each sheet that has a value, hidden or not."""
    sheets = json.loads(_run_reader(content))
    tables = [make_table(sheet["rows"], name=sheet["name"], is_hidden=sheet["is_hidden"]) for sheet in sheets]
    tables = [table for table in tables if table.rows]
    if len(tables) > MAX_SHEETS:
        raise BadRequest(f"The workbook has over {MAX_SHEETS} sheets. Keep those to search for.")
    return tables


def _run_reader(content: bytes) -> bytes:
    limits = [str(limit) for limit in (MEMORY_BYTES, SECONDS, MAX_CELLS)]
    with _readers:
        try:
            reader = subprocess.run(
                [sys.executable, "-I", "-B", workbook_reader.__file__, *limits],
                input=content,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # an error can quote a cell, and so stays out of the log
                env={},
                cwd="/",
                timeout=SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise BadRequest(TOO_COSTLY) from None
    if reader.returncode:
        raise BadRequest(REFUSALS.get(reader.returncode, TOO_COSTLY))
    return reader.stdout
