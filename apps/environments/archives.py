"""Reading a zip or tar archive that nobody vouches for."""

import bz2
import gzip
import io
import itertools
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, Literal

from apps.core.paths import relative_path
from apps.core.text import shorten, well_formed

MAX_MEMBERS = 100_000
TOO_MANY = f"it has over {MAX_MEMBERS:,} members"
MAX_BYTES = 2**30
MAX_RATIO = 200
ALWAYS_FINE_BYTES = 32 * 2**20
READ_BYTES = 2**20
MAX_LINK_HOPS = 40
MAX_DEPTH = 64
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
ZIP_DIRECTORY_ENTRY = b"PK\x01\x02"
DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
DECOMPRESSORS |= {f"BZh{level}".encode(): bz2.open for level in range(1, 9)}
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError)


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
        except DAMAGE as error:
            raise BadArchive(f"{self.path!r} is damaged") from error


def members(data: bytes) -> Iterator[Member]:
    """Raises BadArchive at the first that escapes or passes a limit, and for links at the end."""
    allowance = min(MAX_BYTES, max(ALWAYS_FINE_BYTES, len(data) * MAX_RATIO))
    total = 0
    made: set[str] = set()
    files: dict[str, int] = {}
    links: dict[str, str] = {}
    try:
        for count, member in enumerate(_zip(data) if data.startswith(ZIP_MAGIC) else _tar(data, allowance), start=1):
            if member.path.count("/") > MAX_DEPTH:
                raise BadArchive(f"it has folders that are over {MAX_DEPTH} deep")
            places = set(itertools.accumulate(member.path.split("/"), "{}/{}".format))
            made |= places  # with the folders that it only implies
            if any(place in links for place in places):
                raise BadArchive(f"{member.path!r} would be written through a link")
            if member.kind == "hard link" and member.target not in files:
                raise BadArchive(f"{member.path!r} is a hard link to something outside the archive")
            if member.kind == "link":
                links[member.path] = member.target
                files.pop(member.path, None)
            elif member.kind != "folder":
                files[member.path] = files[member.target] if member.target else member.size
                total += files[member.path]
            if max(count, len(made)) > MAX_MEMBERS:
                raise BadArchive(TOO_MANY)
            if total > allowance:
                raise _bomb(allowance)
            if member.path != ".":
                yield member
    except DAMAGE as error:
        raise BadArchive("it is damaged, or isn't a zip or tar archive") from error
    for path in links:
        if leads_outside(path, links):
            raise BadArchive(f"the link {path!r} points outside the archive")


def check(data: bytes) -> None:
    for _ in members(data):
        continue


def _bomb(allowance: int) -> BadArchive:
    limit = f"{MAX_RATIO} times its size" if allowance < MAX_BYTES else f"{MAX_BYTES >> 30} GiB"
    return BadArchive(f"it unpacks to over {limit}, as an archive bomb would")


def _zip(data: bytes) -> Iterator[Member]:
    archive = zipfile.ZipFile(_CountedZip(data))
    for info in archive.infolist():
        name, mode = info.filename.replace("\\", "/"), info.external_attr >> 16
        # With the other methods, zipfile doesn't hold a member to its declared size while it decompresses.
        if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadArchive(f"{shorten(name, 200)!r} is encrypted, or isn't compressed with deflate")
        if name.endswith("/"):
            yield Member(_inside(name), "folder")
        elif stat.S_ISLNK(mode):
            with archive.open(info) as target:
                yield Member(_inside(name), "link", target=target.read(4096).decode())
        else:
            yield Member(_inside(name), "file", info.file_size, bool(mode & 0o100), open=_opener(archive.open, info))


def _tar(data: bytes, allowance: int) -> Iterator[Member]:
    decompress = next((each for magic, each in DECOMPRESSORS.items() if data.startswith(magic)), lambda file: file)
    stream: Any = _Bounded(decompress(io.BytesIO(data)), allowance)
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # each keeps its headers, which can be large
            path = _inside(info.name)
            if info.isdir():
                yield Member(path, "folder")
            elif info.issym():
                yield Member(path, "link", target=info.linkname)
            elif info.islnk():
                yield Member(path, "hard link", is_executable=bool(info.mode & 0o100), target=_inside(info.linkname))
            elif info.isreg() and info.size >= 0:
                yield Member(path, "file", info.size, bool(info.mode & 0o100), open=_opener(archive.extractfile, info))
            else:
                raise BadArchive(f"{path!r} is a device or a pipe")


def _opener(open_member: Callable[[Any], IO[bytes] | None], info: object) -> Callable[[], IO[bytes] | None]:
    return lambda: open_member(info)


class _CountedZip(io.BytesIO):
    """zipfile reads the directory in one piece, and builds an object for each entry before we can count them."""

    def read(self, size: int | None = -1) -> bytes:
        piece = super().read(size)
        if piece.count(ZIP_DIRECTORY_ENTRY) > MAX_MEMBERS:
            raise BadArchive(TOO_MANY)
        return piece


class _Bounded:
    """tarfile reads a header whole, at whatever size it claims."""

    def __init__(self, stream: IO[bytes], allowance: int) -> None:
        self._stream, self._allowance = stream, allowance
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable

    def read(self, size: int) -> bytes:
        if not 0 <= size <= 4 * READ_BYTES or self.tell() > self._allowance + MAX_MEMBERS * 2048:
            raise _bomb(self._allowance)
        return self._stream.read(size)


def _inside(name: str) -> str:
    try:
        if name.startswith("/"):
            raise ValueError("it is absolute")
        return relative_path(well_formed(name))
    except ValueError as error:
        raise BadArchive(f"the member {shorten(well_formed(name), 200)!r} can't stay inside: {error}") from error


def leads_outside(path: str, links: dict[str, str]) -> bool:
    """Follows a link through the other links, as the kernel would."""
    here: list[str] = []
    ahead, hops = path.split("/")[::-1], 0
    while ahead and hops <= MAX_LINK_HOPS:
        name = ahead.pop()
        target = links.get("/".join([*here, name]))
        if (name == ".." and not here) or (target is not None and (target[:1] in ("/", "") or "\0" in target)):
            return True
        if target is not None:
            ahead += target.split("/")[::-1]
            hops += 1
        elif name == "..":
            here.pop()
        elif name not in ("", "."):
            here.append(name)
    return False
