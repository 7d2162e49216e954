"""Reading a zip or tar archive that nobody vouches for.

An archive is refused if a member would be written outside its folder, or if it is a bomb: it has too many members,
or unpacks to more bytes than its size allows.
"""

import bz2
import gzip
import io
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Literal

from apps.core.paths import relative_path
from apps.core.text import shorten, well_formed

MAX_MEMBERS = 100_000
TOO_MANY_MEMBERS = f"it has over {MAX_MEMBERS:,} members"
MAX_BYTES = 2**30
MAX_RATIO = 200  # of the unpacked size to the archive's
MIN_BYTE_LIMIT = 32 * 2**20  # any archive may unpack to this much, whatever its ratio
READ_BYTES = 2**20
MAX_LINK_HOPS = 40
MAX_DEPTH = 64
MACOS_METADATA = "__MACOSX"  # Finder adds this beside the folder that it compresses
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
ZIP_DIRECTORY_ENTRY = b"PK\x01\x02"
# The key is how a compressed file starts.
DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{f"BZh{level}".encode(): bz2.open for level in range(1, 10)},
}
DAMAGE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


class BadArchive(Exception):
    pass


@dataclass(frozen=True)
class Member:
    path: str
    kind: Literal["file", "folder", "link", "hard link"]
    size: int = 0
    is_executable: bool = False
    target: str = ""
    open: Callable[[], IO[bytes] | None] = lambda: None

    def chunks(self) -> Iterator[bytes]:
        try:
            with self.open() or io.BytesIO() as content:
                yield from iter(lambda: content.read(READ_BYTES), b"")
        except DAMAGE_ERRORS as error:
            raise BadArchive(f"{self.path!r} is damaged") from error


def members(data: bytes) -> Iterator[Member]:
    """Yield the archive's members. Raise BadArchive at the first that escapes or passes a limit.

    Where the links lead is checked only after the last member, since a later link can change that.
    """
    byte_limit = min(MAX_BYTES, max(MIN_BYTE_LIMIT, len(data) * MAX_RATIO))
    contents = _Contents(byte_limit)
    try:
        for member in _zip_members(data) if data.startswith(ZIP_MAGIC) else _tar_members(data, byte_limit):
            contents.add(member)
            if member.path != ".":
                yield member
    except DAMAGE_ERRORS as error:
        raise BadArchive("it is damaged, or isn't a zip or tar archive") from error
    contents.check_links()


def check(data: bytes) -> None:
    for _ in members(data):
        continue


def top_folder(data: bytes) -> str | None:
    """Return the name of the folder that holds all the members, if there is one."""
    names = set()
    for member in members(data):
        name, slash, _ = member.path.partition("/")
        if name == MACOS_METADATA:
            continue
        names.add(name)
        if len(names) > 1 or not (slash or member.kind == "folder"):
            return None
    return names.pop() if names else None


class _Contents:
    """What the members so far would unpack to."""

    def __init__(self, byte_limit: int) -> None:
        self._byte_limit = byte_limit
        self._member_count = 0
        self._total_bytes = 0
        self._paths: set[str] = set()  # this includes the folders that a member's path only implies
        self._file_sizes: dict[str, int] = {}
        self._link_targets: dict[str, str] = {}

    def add(self, member: Member) -> None:
        """Record the member, or raise BadArchive if it can't be unpacked after the earlier ones."""
        if member.path.count("/") > MAX_DEPTH:
            raise BadArchive(f"it has folders that are over {MAX_DEPTH} deep")
        paths = _with_parents(member.path)
        if any(path in self._link_targets for path in paths):
            raise BadArchive(f"{member.path!r} would be written through a link")
        if member.kind == "hard link" and member.target not in self._file_sizes:
            raise BadArchive(f"{member.path!r} is a hard link to something outside the archive")

        self._member_count += 1
        self._paths.update(paths)
        if member.kind == "link":
            self._link_targets[member.path] = member.target
            self._file_sizes.pop(member.path, None)
        elif member.kind != "folder":
            size = self._file_sizes[member.target] if member.target else member.size
            self._file_sizes[member.path] = size
            self._total_bytes += size

        if max(self._member_count, len(self._paths)) > MAX_MEMBERS:
            raise BadArchive(TOO_MANY_MEMBERS)
        if self._total_bytes > self._byte_limit:
            raise _bomb_error(self._byte_limit)

    def check_links(self) -> None:
        for path in self._link_targets:
            if leads_outside(path, self._link_targets):
                raise BadArchive(f"the link {path!r} points outside the archive")


def _with_parents(path: str) -> list[str]:
    """Return "a", "a/b" and "a/b/c" for "a/b/c"."""
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(1, len(names) + 1)]


def _bomb_error(byte_limit: int) -> BadArchive:
    limit = f"{MAX_RATIO} times its size" if byte_limit < MAX_BYTES else f"{MAX_BYTES >> 30} GiB"
    return BadArchive(f"it unpacks to over {limit}, as an archive bomb would")


def _zip_members(data: bytes) -> Iterator[Member]:
    archive = zipfile.ZipFile(_CountedZip(data))
    for info in archive.infolist():
        name = info.filename.replace("\\", "/")
        mode = info.external_attr >> 16
        is_encrypted = info.flag_bits & 1
        # With the other methods, zipfile doesn't hold a member to its declared size while it decompresses.
        if is_encrypted or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadArchive(f"{shorten(name, 200)!r} is encrypted, or isn't compressed with deflate")
        if name.endswith("/"):
            yield Member(_member_path(name), "folder")
        elif stat.S_ISLNK(mode):
            with archive.open(info) as target:
                yield Member(_member_path(name), "link", target=target.read(4096).decode())
        else:
            is_executable = bool(mode & stat.S_IXUSR)
            yield Member(_member_path(name), "file", info.file_size, is_executable, open=partial(archive.open, info))


def _tar_members(data: bytes, byte_limit: int) -> Iterator[Member]:
    stream: Any = _BoundedTar(_decompressed(data), byte_limit)
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # each keeps its headers, which can be large
            path = _member_path(info.name)
            is_executable = bool(info.mode & stat.S_IXUSR)
            if info.isdir():
                yield Member(path, "folder")
            elif info.issym():
                yield Member(path, "link", target=info.linkname)
            elif info.islnk():
                yield Member(path, "hard link", is_executable=is_executable, target=_member_path(info.linkname))
            elif info.isreg() and info.size >= 0:
                yield Member(path, "file", info.size, is_executable, open=partial(archive.extractfile, info))
            else:
                raise BadArchive(f"{path!r} is a device or a pipe")


def _decompressed(data: bytes) -> IO[bytes]:
    for magic, decompress in DECOMPRESSORS.items():
        if data.startswith(magic):
            return decompress(io.BytesIO(data))
    return io.BytesIO(data)


class _CountedZip(io.BytesIO):
    """A zip file that counts the directory's entries as they are read.

    zipfile reads the directory in one piece, and would build an object for each entry before we could count them.
    """

    def read(self, size: int | None = -1) -> bytes:
        piece = super().read(size)
        if piece.count(ZIP_DIRECTORY_ENTRY) > MAX_MEMBERS:
            raise BadArchive(TOO_MANY_MEMBERS)
        return piece


class _BoundedTar:
    """A tar stream that limits its reads, because tarfile reads a header whole, at whatever size it claims."""

    def __init__(self, stream: IO[bytes], byte_limit: int) -> None:
        self._stream = stream
        self._byte_limit = byte_limit
        self.seek = stream.seek
        self.tell = stream.tell
        self.seekable = stream.seekable

    def read(self, size: int) -> bytes:
        header_bytes = MAX_MEMBERS * 2048
        if not 0 <= size <= 4 * READ_BYTES or self.tell() > self._byte_limit + header_bytes:
            raise _bomb_error(self._byte_limit)
        return self._stream.read(size)


def _member_path(name: str) -> str:
    try:
        if name.startswith("/"):
            raise ValueError("it is absolute")
        return relative_path(well_formed(name))
    except ValueError as error:
        raise BadArchive(f"the member {shorten(well_formed(name), 200)!r} can't stay inside: {error}") from error


def leads_outside(path: str, links: dict[str, str]) -> bool:
    """Follow a link through the other links, as the kernel would, and return whether it leaves their folder."""
    resolved: list[str] = []
    remaining = path.split("/")[::-1]  # a stack, with the next name on top
    hops = 0
    while remaining and hops <= MAX_LINK_HOPS:
        name = remaining.pop()
        if name == ".." and not resolved:
            return True
        target = links.get("/".join([*resolved, name]))
        if target is not None:
            if not target or target.startswith("/") or "\0" in target:
                return True
            remaining += target.split("/")[::-1]
            hops += 1
        elif name == "..":
            resolved.pop()
        elif name not in ("", "."):
            resolved.append(name)
    return False
