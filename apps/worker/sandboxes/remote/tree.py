"""A folder on a remote agent's machine."""

import contextlib
import errno
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, TypeVar, cast

from django.conf import settings
from pydantic import InstanceOf, TypeAdapter

from apps.core.disk import WriteBudget
from apps.worker.sandboxes.remote.client import ANYTHING, RemoteAgentClient
from sandgate_sandbox import frames
from sandgate_sandbox.errors import ExecutorAway, SandboxError, UnprotectablePath
from sandgate_sandbox.tree import Node, Status, Tree, child_path, names_in

Name = InstanceOf[str]  # it may hold bytes that aren't UTF-8
NODE = TypeAdapter[tuple[str, Status] | None](tuple[Name, Status] | None)
NODES = TypeAdapter[list[tuple[str, Status]]](list[tuple[Name, Status]])
TEXT = TypeAdapter[str](Name)
FLAG = TypeAdapter(bool)
NAMES = TypeAdapter[list[str]](list[Name])
WRITE_PIECE_BYTES = 2**20
T = TypeVar("T")


class RemoteTree(Tree):
    def __init__(self, client: RemoteAgentClient, area: str) -> None:
        self._client = client
        self._area = area

    def children(self, path: str) -> list[Node]:
        nodes = [Node(*each) for each in self._call(NODES, "children", path)]
        for node in nodes:
            if node.path != child_path(path, node.name) or node.name in ("", ".", ".."):
                raise SandboxError("its machine listed a file that isn't in the folder")
        return nodes

    def node(self, path: str) -> Node | None:
        found = self._call(NODE, "node", path)
        if not found:
            return None
        _, status = found
        return Node(path, status)

    @contextlib.contextmanager
    def reading(self, path: str) -> Iterator[BinaryIO]:
        allowance = WriteBudget()
        with tempfile.TemporaryFile(dir=settings.DATA.temporary) as copy:
            with self._client.open(self._request("reading", path)) as stream:
                while True:
                    header, piece = self._client.next_frame(stream)
                    if "piece" not in header:
                        break
                    allowance.spend(len(piece))
                    copy.write(piece)
                    if copy.tell() > settings.SNAPSHOT_BYTES:
                        raise OSError(errno.EFBIG, "File too large")
            copy.seek(0)
            yield cast(BinaryIO, copy)

    def target_of(self, link: str) -> str:
        return self._call(TEXT, "target_of", link)

    def make_folder(self, path: str) -> None:
        self._call(ANYTHING, "make_folder", path)

    def write(self, path: str, chunks: Iterable[bytes], *, is_executable: bool = False) -> None:
        with self._client.open(self._request("write", path, is_executable)) as stream:
            for piece in _pieces(chunks):
                with self._client.errors_as_lost_connection():
                    stream.sendall(frames.encode({}, piece))
            self._client.read_reply(stream, ANYTHING)

    def set_status(self, path: str, mode: int, modified_ns: int | None = None) -> None:
        self._call(ANYTHING, "set_status", path, mode, modified_ns)

    def link(self, path: str, target: str) -> None:
        self._call(ANYTHING, "link", path, target)

    def is_opaque(self, folder: str) -> bool:
        return self._call(FLAG, "is_opaque", folder)

    def repositories(self, path: str) -> list[str]:
        """A remote agent that gives no answer, as one of an earlier release, is asked for each folder in turn."""
        try:
            found = self._call(NAMES, "repositories", path)
        except (ExecutorAway, UnprotectablePath):
            raise
        except SandboxError:
            return super().repositories(path)
        for folder in found:
            names_in(folder)  # it raises for a path that leads out of the tree
        return found

    def _call(self, shape: TypeAdapter[T], call: str, *arguments: object) -> T:
        return self._client.ask(shape, **self._request(call, *arguments))

    def _request(self, call: str, *arguments: object) -> dict[str, Any]:
        return {"op": "tree", "area": self._area, "call": call, "arguments": arguments}


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut the chunks to fit into frames. An empty piece at the end tells the remote agent that the file is whole."""
    for chunk in chunks:
        for start in range(0, len(chunk), WRITE_PIECE_BYTES):
            yield chunk[start : start + WRITE_PIECE_BYTES]
    yield b""
