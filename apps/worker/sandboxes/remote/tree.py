"""A folder on a station's machine."""

import contextlib
import errno
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, TypeVar, cast

from django.conf import settings
from pydantic import InstanceOf, TypeAdapter

from apps.core.disk import Allowance
from apps.worker.sandboxes.protocol import Away, SandboxError, UnprotectablePath
from apps.worker.sandboxes.remote.link import ANYTHING, StationLink
from sandgate_sandbox import frames
from sandgate_sandbox.tree import Node, Status, Tree, names_in

Name = InstanceOf[str]  # it may hold bytes that aren't UTF-8
NODE = TypeAdapter[tuple[str, Status] | None](tuple[Name, Status] | None)
NODES = TypeAdapter[list[tuple[str, Status]]](list[tuple[Name, Status]])
TEXT, FLAG = TypeAdapter[str](Name), TypeAdapter(bool)
NAMES = TypeAdapter[list[str]](list[Name])
T = TypeVar("T")


class RemoteTree(Tree):
    def __init__(self, link: StationLink, area: str) -> None:
        self._link, self._area = link, area

    def children(self, path: str) -> list[Node]:
        nodes = [Node(*each) for each in self._call(NODES, "children", path)]
        above = "" if path == "." else f"{path}/"
        if any(node.path != above + node.name or node.name in ("", ".", "..") for node in nodes):
            raise SandboxError("its machine listed a file that isn't in the folder")
        return nodes

    def node(self, path: str) -> Node | None:
        return Node(path, found[1]) if (found := self._call(NODE, "node", path)) else None

    @contextlib.contextmanager
    def reading(self, path: str) -> Iterator[BinaryIO]:
        allowance = Allowance()
        with tempfile.TemporaryFile(dir=settings.DATA.temporary) as copy:
            with self._link.open(self._request("reading", path)) as stream:
                while "piece" in (frame := self._link.next_frame(stream))[0]:
                    allowance.spend(len(frame[1]))
                    if copy.write(frame[1]) and copy.tell() > settings.SNAPSHOT_BYTES:
                        raise OSError(errno.EFBIG, "File too large")
            copy.seek(0)
            yield cast(BinaryIO, copy)

    def target_of(self, link: str) -> str:
        return self._call(TEXT, "target_of", link)

    def make_folder(self, path: str) -> None:
        self._call(ANYTHING, "make_folder", path)

    def write(self, path: str, chunks: Iterable[bytes], *, is_executable: bool = False) -> None:
        with self._link.open(self._request("write", path, is_executable)) as stream:
            for chunk in itertools.chain(_pieces(chunks), [b""]):
                with self._link.as_lost():
                    stream.sendall(frames.encode({}, chunk))
            self._link.reply(stream, ANYTHING)

    def set_status(self, path: str, mode: int, modified_ns: int | None = None) -> None:
        self._call(ANYTHING, "set_status", path, mode, modified_ns)

    def link(self, path: str, target: str) -> None:
        self._call(ANYTHING, "link", path, target)

    def is_opaque(self, folder: str) -> bool:
        return self._call(FLAG, "is_opaque", folder)

    def repositories(self, path: str) -> list[str]:
        """A station that gives no answer, as one of an earlier release, is asked for each folder in turn."""
        try:
            found = self._call(NAMES, "repositories", path)
        except (Away, UnprotectablePath):
            raise
        except SandboxError:
            return super().repositories(path)
        for folder in found:
            names_in(folder)
        return found

    def _call(self, shape: TypeAdapter[T], call: str, *arguments: object) -> T:
        return self._link.ask(shape, **self._request(call, *arguments))

    def _request(self, call: str, *arguments: object) -> dict[str, Any]:
        return {"op": "tree", "area": self._area, "call": call, "arguments": arguments}


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    return (chunk[start : start + 2**20] for chunk in chunks for start in range(0, len(chunk), 2**20))
