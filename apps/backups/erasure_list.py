"""The list of erasures, kept outside the database so that a restore can repeat them. It holds ids only."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from django.conf import settings
from pydantic import AwareDatetime, BaseModel, ValidationError

from apps.backups.errors import BackupError
from apps.core.data_folder import sync_folder

NAME = "erasures.jsonl"


class Erased(BaseModel):
    """A line of the list. Every later version must read it."""

    erasure_id: str
    time: AwareDatetime
    key_ids: list[str]  # of runs, uploads, grants and traces


def own_path() -> Path:
    return settings.DATA.state / NAME


def read(path: Path) -> list[Erased]:
    found = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        try:
            found += [Erased.model_validate_json(line)] if line.strip() else []
        except ValidationError:
            # A crash can cut a line short. Its erasure is then written again, whole.
            if line.endswith(b"}") or not b'{"erasure_id"'.startswith(line[:13]):
                raise BackupError(f"Line {number} of {path} is not an erasure.") from None
    return found


def own() -> list[Erased]:
    with contextlib.suppress(FileNotFoundError):
        return read(own_path())
    return []


def append(path: Path, entries: Iterable[Erased]) -> None:
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b") as file:
        size = os.fstat(file.fileno()).st_size
        is_cut_short = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" * bool(is_cut_short) + b"".join(each.model_dump_json().encode() + b"\n" for each in entries))
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)


def merge_into(path: Path, entries: Iterable[Erased]) -> None:
    known = {each.model_dump_json() for each in read(path)} if path.exists() else set()
    append(path, [each for each in entries if each.model_dump_json() not in known])
