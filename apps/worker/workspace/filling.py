"""Filling a workspace with the manifest's archives, and with copies of the worker's own folders."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from apps.core.secret_shapes import PRIVATE_KEY, is_secret_name
from apps.core.text import well_formed
from apps.environments import archives
from apps.environments.config_types import Folder
from apps.sealing import blobs
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.tree import Node, Tree, cause_of

MAX_COPIED_FILES = 300_000
MAX_COPIED_BYTES = 4 * 2**30
MAX_SCREENED_FILE_BYTES = 64 * 1024  # a larger file's content is not searched for secrets
GIT_CONFIG = re.compile(r"(^|/)\.git/(.*/)?config$")
NPM_LOGIN = re.compile(rb"(_authToken|_auth|_password|npmAuthToken)\s*[=:]\s*[^$\s]")
GIT_CREDENTIALS = re.compile(rb"(?im)(?<=://)[^\s/@]+@(?<!git@)|^\s*extraheader\s*=.*$")


class CannotFill(Exception):
    pass


def unpack_archive(tree: Tree, into: str, data: bytes, keep_going: Callable[[], None]) -> int:
    """Unpack an archive into a folder of the tree, and return the number of its files."""
    tree.make_folder(into)
    file_count = 0
    for member in archives.members(data):
        keep_going()
        path = _join(into, member.path)
        if member.kind == "folder":
            tree.make_folder(path)
            continue
        file_count += 1
        if member.kind == "link":
            tree.link(path, member.target)
        elif member.target:  # a hard link becomes a copy of the earlier member
            tree.write(path, _read_chunks(tree, _join(into, member.target)), is_executable=member.is_executable)
        else:
            tree.write(path, member.chunks(), is_executable=member.is_executable)
    return file_count


class FolderCopier:
    """Copies a folder of the worker's machine into a workspace, and lists what it left out."""

    def __init__(self, tree: Tree, into: str, folder: Folder, keep_going: Callable[[], None]) -> None:
        self.file_count = 0
        self.left_out: list[str] = []
        self._source = LocalTree(Path(folder.source))
        self._tree = tree
        self._into = into
        self._folder = folder
        self._keep_going = keep_going
        self._size = 0
        self._linked_secrets: set[str] = set()

    def copy(self) -> None:
        self._tree.make_folder(self._into)
        self._linked_secrets = self._find_linked_secrets()
        links: dict[str, str] = {}
        for node in self._source.scan(skip=self._make_if_folder):
            self._keep_going()
            self._count(node)
            if node.is_link:
                links[node.path] = self._source.target_of(node.path)
            elif node.is_file:
                self._copy_file(node)
            elif node.is_folder:
                self._leave_out(node.path, "it can't be read")
            else:
                self._leave_out(node.path, "not a regular file")
        for path, target in links.items():  # these come last, since one link can lead through another
            if archives.leads_outside(path, links):
                self._leave_out(path, "a link that leads out of the folder")
            else:
                self._tree.link(self._destination(path), target)

    def _find_linked_secrets(self) -> set[str]:
        """Return the files that a link such as `.env` leads to, since they hold secrets whatever their own names."""
        paths = set()
        for node in self._source.scan():
            if node.is_link and is_secret_name(node.path):
                target = os.path.realpath(f"{self._folder.source}/{node.path}")
                paths.add(os.path.relpath(target, self._folder.source))
        return paths

    def _make_if_folder(self, node: Node) -> bool:
        """Make each folder that the scan enters, because git needs some that are empty. Skip nothing."""
        if node.is_folder:
            self._tree.make_folder(self._destination(node.path))
        return False

    def _count(self, node: Node) -> None:
        self.file_count += 1
        self._size += node.status.st_size
        if self.file_count > MAX_COPIED_FILES or self._size > MAX_COPIED_BYTES:
            raise CannotFill(f"it has over {MAX_COPIED_FILES:,} files or {MAX_COPIED_BYTES >> 30} GiB")

    def _copy_file(self, node: Node) -> None:
        hides_secrets = self._folder.hide_secrets
        if hides_secrets and (is_secret_name(node.path) or node.path in self._linked_secrets):
            self._leave_out(node.path, "named like a file of secrets")
            return
        chunks = _read_chunks(self._source, node.path)
        try:
            if hides_secrets and node.status.st_size <= MAX_SCREENED_FILE_BYTES:
                self._copy_without_secrets(node, b"".join(chunks))
            else:
                self._tree.write(self._destination(node.path), chunks, is_executable=node.is_executable)
        except (PermissionError, FileNotFoundError) as error:
            self._leave_out(node.path, cause_of(error))

    def _copy_without_secrets(self, node: Node, content: bytes) -> None:
        if PRIVATE_KEY.search(content):
            self._leave_out(node.path, "it holds a private key")
            return
        if node.name in (".npmrc", ".yarnrc.yml") and NPM_LOGIN.search(content):
            self._leave_out(node.path, "it holds a login")
            return
        if GIT_CONFIG.search(node.path) and GIT_CREDENTIALS.search(content):
            content = GIT_CREDENTIALS.sub(b"", content)
            self._list_as_left_out(node.path, "only the credentials in it")
        self._tree.write(self._destination(node.path), [content], is_executable=node.is_executable)

    def _leave_out(self, path: str, why: str) -> None:
        self.file_count -= 1
        self._list_as_left_out(path, why)

    def _list_as_left_out(self, path: str, why: str) -> None:
        self.left_out.append(well_formed(f"{self._destination(path)} ({why})"))

    def _destination(self, path: str) -> str:
        return _join(self._into, path)


def _read_chunks(tree: Tree, path: str) -> Iterator[bytes]:
    with tree.reading(path) as file:
        while chunk := file.read(blobs.CHUNK_BYTES):
            yield chunk


def _join(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))
