"""Putting a manifest's archives and cloned folders into a workspace."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from apps.core.secret_shapes import PRIVATE_KEY, is_secret_name
from apps.core.text import well_formed
from apps.environments import archives
from apps.environments.shapes import Folder
from apps.sealing import blobs
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.tree import Node, Tree, cause_of

MAX_CLONED_FILES = 300_000
MAX_CLONED_BYTES = 4 * 2**30
KEY_FILE_BYTES = 64 * 1024
GIT_CONFIG = re.compile(r"(^|/)\.git/(.*/)?config$")
NPM_LOGIN = re.compile(rb"(_authToken|_auth|_password|npmAuthToken)\s*[=:]\s*[^$\s]")
GIT_CREDENTIALS = re.compile(rb"(?im)(?<=://)[^\s/@]+@(?<!git@)|^\s*extraheader\s*=.*$")


class CannotFill(Exception):
    pass


def unpack(tree: Tree, into: str, data: bytes, keep_going: Callable[[], None]) -> int:
    """Returns the number of files."""
    tree.make_folder(into)
    count = 0
    for member in archives.members(data):
        keep_going()
        path = _joined(into, member.path)
        count += member.kind != "folder"
        if member.kind == "folder":
            tree.make_folder(path)
        elif member.kind == "link":
            tree.link(path, member.target)
        else:
            chunks = _content(tree, _joined(into, member.target)) if member.target else member.chunks()
            tree.write(path, chunks, is_executable=member.is_executable)
    return count


class Cloner:
    """Copies a folder of the host, and lists what it left out."""

    def __init__(self, tree: Tree, into: str, folder: Folder, keep_going: Callable[[], None]) -> None:
        self.count = 0
        self.hidden: list[str] = []
        self._size = 0
        self._linked_secrets: set[str] = set()  # what a link such as .env leads to
        self._source = LocalTree(Path(folder.source))
        self._tree, self._into, self._folder, self._keep_going = tree, into, folder, keep_going

    def copy(self) -> None:
        self._tree.make_folder(self._into)
        links: dict[str, str] = {}
        for link in (node.path for node in self._source.scan() if node.is_link and is_secret_name(node.path)):
            self._linked_secrets.add(
                os.path.relpath(os.path.realpath(f"{self._folder.source}/{link}"), self._folder.source)
            )
        for node in self._source.scan(skip=self._make_if_folder):
            self._keep_going()
            self.count, self._size = self.count + 1, self._size + node.status.st_size
            if self.count > MAX_CLONED_FILES or self._size > MAX_CLONED_BYTES:
                raise CannotFill(f"it has over {MAX_CLONED_FILES:,} files or {MAX_CLONED_BYTES >> 30} GiB")
            if node.is_link:
                links[node.path] = self._source.target_of(node.path)
            elif node.is_file:
                self._copy_file(node)
            else:
                self._hide(node.path, "it can't be read" if node.is_folder else "not a regular file")
        for path, target in links.items():
            if archives.leads_outside(path, links):
                self._hide(path, "a link that leads out of the folder")
            else:
                self._tree.link(_joined(self._into, path), target)

    def _make_if_folder(self, node: Node) -> bool:
        if node.is_folder:  # git needs some that are empty
            self._tree.make_folder(_joined(self._into, node.path))
        return False

    def _copy_file(self, node: Node) -> None:
        hides, chunks = self._folder.hide_secrets, _content(self._source, node.path)
        if hides and (is_secret_name(node.path) or node.path in self._linked_secrets):
            return self._hide(node.path, "named like a file of secrets")
        try:
            if hides and node.status.st_size <= KEY_FILE_BYTES:
                whole = b"".join(chunks)
                if PRIVATE_KEY.search(whole):
                    return self._hide(node.path, "it holds a private key")
                if node.name in (".npmrc", ".yarnrc.yml") and NPM_LOGIN.search(whole):
                    return self._hide(node.path, "it holds a login")
                if GIT_CONFIG.search(node.path) and GIT_CREDENTIALS.search(whole):
                    whole = GIT_CREDENTIALS.sub(b"", whole)
                    self.hidden.append(well_formed(f"{_joined(self._into, node.path)} (only the credentials in it)"))
                chunks = iter([whole])
            return self._tree.write(_joined(self._into, node.path), chunks, is_executable=node.is_executable)
        except (PermissionError, FileNotFoundError) as error:
            return self._hide(node.path, cause_of(error))

    def _hide(self, path: str, why: str) -> None:
        self.count -= 1
        self.hidden.append(well_formed(f"{_joined(self._into, path)} ({why})"))


def _content(tree: Tree, path: str) -> Iterator[bytes]:
    with tree.reading(path) as file:
        yield from iter(lambda: file.read(blobs.CHUNK_BYTES), b"")


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))
