"""A key backup is three lines: a header, the keys, and the SHA-256 of those two."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

from pydantic import AwareDatetime, BaseModel, StringConstraints, TypeAdapter, ValidationError

from apps.backups.errors import BackupError
from apps.core.data_folder import sync_folder

SUFFIX = ".keys"
MAX_HEADER_BYTES = 4096
KeyId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_]{1,64}$")]
HexSecret = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
KEYS = TypeAdapter(dict[KeyId, HexSecret])


class Header(BaseModel):
    """The first line. Its shape never changes, so that any version can prune even a file that was cut short."""

    kind: Literal["sandgate keys"]
    backup_id: str
    expires_at: AwareDatetime
    data_sha256: str


def create_private(path: Path) -> BinaryIO:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")


def write(path: Path, header: Header, secrets: dict[str, bytes]) -> None:
    body = KEYS.dump_json({key_id: secret.hex() for key_id, secret in secrets.items()})
    content = b"%s\n%s\n" % (header.model_dump_json().encode(), body)
    with create_private(path) as file:
        file.write(content + _checksum(content))
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)


def read_header(path: Path) -> Header | None:
    with path.open("rb") as file:
        try:
            return Header.model_validate_json(file.readline(MAX_HEADER_BYTES))
        except ValidationError:
            return None


def read(path: Path) -> tuple[Header, dict[str, bytes]]:
    header = read_header(path)
    if header is None:
        raise BackupError(f"{path} is not a key backup, or is damaged.")
    lines = path.read_bytes().splitlines(keepends=True)
    if len(lines) != 3 or lines[2] != _checksum(lines[0] + lines[1]):
        raise BackupError(f"{path} is damaged: its checksum is wrong.")
    try:
        hex_secrets = KEYS.validate_json(lines[1])
    except ValidationError:
        raise BackupError(f"{path} holds keys that this version of Sandgate can't read.") from None
    return header, {key_id: bytes.fromhex(secret) for key_id, secret in hex_secrets.items()}


def files_in(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):  # it may not be mounted
        return [path for path in folder.glob(f"sandgate-*{SUFFIX}") if path.is_file()]
    return []


def replace(path: Path, header: Header, secrets: dict[str, bytes]) -> None:
    """Put a new file in the old one's place, and only then overwrite the old content with zeros."""
    draft = path.with_suffix(".partial")
    draft.unlink(missing_ok=True)
    with path.open("r+b") as old:
        write(draft, header, secrets)
        draft.replace(path)
        sync_folder(path.parent)
        _overwrite_with_zeros(old)


def destroy(path: Path) -> None:
    with path.open("r+b") as file:
        _overwrite_with_zeros(file)
    path.unlink(missing_ok=True)
    path.with_suffix(".partial").unlink(missing_ok=True)
    sync_folder(path.parent)


def _overwrite_with_zeros(file: BinaryIO) -> None:
    file.write(bytes(os.fstat(file.fileno()).st_size))
    file.flush()
    os.fsync(file.fileno())


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode() + b"\n"
