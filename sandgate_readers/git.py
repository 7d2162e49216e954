"""Reading git's packs, bundles and index. A loose object is only a zlib stream, which `compressed` reads."""

import contextlib
import hashlib
import io
import tempfile
from collections.abc import Iterator

from dulwich.index import read_index as index_entries
from dulwich.object_format import SHA1, SHA256, ObjectFormat
from dulwich.objects import Blob, Commit, Tree, parse_tree
from dulwich.pack import PackData, UnpackedObjectIterator, UnresolvedDeltas

from sandgate_readers.parts import CHUNK_BYTES, File, Inner, Part, Raw, Text, Unread, chunks_of

SHORT_ID = 12
MAX_FOLDER_DEPTH = 100


def read_pack(file: File) -> Iterator[Part]:
    object_format = _object_format(file)
    with file.on_disk() as path, contextlib.closing(PackData(path, object_format)) as pack:
        # A pack doesn't say what a file is called or which commit has it, so a first pass works that out.
        places = _Places()
        with contextlib.suppress(UnresolvedDeltas):
            for object_id, kind, content in _objects(pack):
                places.add(object_id, kind, content, object_format)
        try:
            for object_id, kind, content in _objects(pack):
                yield from _object_parts(object_id, kind, content, places)
        except UnresolvedDeltas:
            yield Unread("", "Some files in a git pack are stored as changes to versions that it doesn't have")
    yield Text("the names of files", "\n".join(_text(name) for name in places.names))


def read_bundle(file: File) -> Iterator[Part]:
    """A bundle is a list of branches, an empty line, and a pack."""
    for line in file.stream:
        if line == b"\n":
            break
        yield Text("the list of branches", _text(line), "")
    with tempfile.TemporaryFile() as pack:
        pack.writelines(chunks_of(file.stream))
        yield from read_pack(File("", pack))


def read_index(file: File) -> Iterator[Part]:
    # Version 4 leaves out the start of each name that the one before it has too.
    if file.stream.read(8).endswith(b"\x04"):
        file.stream.seek(0)
        for entry in index_entries(file.stream):
            yield Text("the names of files", _text(entry.name))
    yield Raw("the names of files", file.chunks())


def read_lookup_table(file: File) -> Iterator[Part]:
    """Beside its packs, git keeps tables that hold only ids and offsets. The checksum shows that this is one."""
    _object_format(file)
    return iter(())


class _Places:
    """For each file and folder in a pack, one folder or commit that has it."""

    def __init__(self) -> None:
        self.names: set[bytes] = set()
        self._parents: dict[bytes, tuple[bytes, bytes]] = {}  # a folder, and the name that it has there
        self._commits: dict[bytes, bytes] = {}  # by their top folder

    def add(self, object_id: bytes, kind: int, content: bytes, object_format: ObjectFormat) -> None:
        if kind == Commit.type_num:
            top_folder = content.removeprefix(b"tree ")[: object_format.hex_length]
            self._commits[top_folder] = object_id
        elif kind == Tree.type_num:
            for name, _, child_id in parse_tree(content, object_format.oid_length):
                self.names.add(name)
                self._parents.setdefault(child_id, (object_id, name))

    def path_and_commit(self, object_id: bytes) -> tuple[str, str]:
        names: list[bytes] = []
        while object_id not in self._commits and object_id in self._parents and len(names) < MAX_FOLDER_DEPTH:
            object_id, name = self._parents[object_id]
            names.insert(0, name)
        return _text(b"/".join(names)), _short(self._commits.get(object_id, b""))


def _objects(pack: PackData) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield each object's id in hex, its type and its content."""
    for each in UnpackedObjectIterator.for_pack_data(pack):
        yield each.sha().hex().encode(), each.obj_type_num or 0, b"".join(each.obj_chunks or [])


def _object_parts(object_id: bytes, kind: int, content: bytes, places: _Places) -> Iterator[Part]:
    if kind == Blob.type_num:
        path, commit = places.path_and_commit(object_id)
        place = f"{path} of commit {commit}" if commit else path or f"the git object {_short(object_id)}"
        yield Inner(place, path, [content])
    elif kind != Tree.type_num:
        place = f"{'commit' if kind == Commit.type_num else 'tag'} {_short(object_id)}"
        try:
            yield Text(place, content.decode())
        except UnicodeDecodeError:
            yield Raw(place, [content])


def _object_format(file: File) -> ObjectFormat:
    """Return the hash that the file's repository uses. The file ends with that hash of all the rest."""
    size = file.stream.seek(0, io.SEEK_END)
    for object_format in (SHA1, SHA256):
        digest = hashlib.new(object_format.name)
        left = size - digest.digest_size
        file.stream.seek(0)
        while left > 0:
            digest.update(file.stream.read(min(left, CHUNK_BYTES)))
            left -= CHUNK_BYTES
        if file.stream.read() == digest.digest():
            return object_format
    raise ValueError("the checksum is wrong")


def _short(object_id: bytes) -> str:
    return object_id[:SHORT_ID].decode()


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
