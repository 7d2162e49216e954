"""The list of erasures, kept outside the database so that a restore can repeat them. It holds ids only.

The installation's own list is in its data folder, and each folder of key backups has a copy.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from django.conf import settings
from pydantic import AwareDatetime, BaseModel, ValidationError

from apps.backups.errors import BackupError
from apps.core.data_folder import sync_folder

NAME = "erasures.jsonl"
LINE_START = b'{"erasure_id"'


class Entry(BaseModel):
    """A line of the list. Every later version must read it."""

    erasure_id: str
    time: AwareDatetime
    key_ids: list[str]  # of runs, uploads, templates, saved agents, grants and traces
    blanked_ids: list[str] = []  # of the texts in records, which have no key


def own_path() -> Path:
    return settings.DATA.state / NAME


def read(path: Path) -> list[Entry]:
    entries = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        if not line.strip():
            continue
        try:
            entries.append(Entry.model_validate_json(line))
        except ValidationError:
            # A crash can cut a line short. Its erasure is then written again, whole.
            if not _is_cut_short(line):
                raise BackupError(f"Line {number} of {path} is not an erasure.") from None
    return entries


def own_entries() -> list[Entry]:
    """Return the entries of the installation's own list."""
    try:
        return read(own_path())
    except FileNotFoundError:
        return []


def append(path: Path, entries: Iterable[Entry]) -> None:
    lines = b"".join(entry.model_dump_json().encode() + b"\n" for entry in entries)
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b") as file:
        size = os.fstat(file.fileno()).st_size
        ends_inside_a_line = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        if ends_inside_a_line:
            lines = b"\n" + lines
        file.write(lines)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)


def merge_into(path: Path, entries: Iterable[Entry]) -> None:
    """Append those of the entries that the list at `path` lacks."""
    listed = read(path) if path.exists() else []
    known = {entry.model_dump_json() for entry in listed}
    append(path, [entry for entry in entries if entry.model_dump_json() not in known])


def erased_key_ids(entries: Iterable[Entry]) -> set[str]:
    return {key_id for entry in entries for key_id in entry.key_ids}


def _is_cut_short(line: bytes) -> bool:
    starts_like_an_entry = LINE_START.startswith(line[: len(LINE_START)])
    return starts_like_an_entry and not line.endswith(b"}")
