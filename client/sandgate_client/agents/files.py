"""A session's files. Each change is one call through the gate, and none is a shell command."""

import base64
import errno
import io
import tarfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import httpx2
from agents.sandbox.errors import WorkspaceArchiveReadError, WorkspaceArchiveWriteError, WorkspaceReadNotFoundError
from agents.sandbox.files import EntryKind, FileEntry
from agents.sandbox.session import BaseSandboxSession
from agents.sandbox.types import ExecResult, Permissions

from sandgate_client.agents.driver import Call, Driver
from sandgate_client.agents.manifests import WORKSPACE
from sandgate_client.agents.state import SandgateSessionState
from sandgate_client.errors import SandgateError

NOT_RUN_EXIT_CODE = 126  # a shell's code for a command that it may not execute
CHUNK_BYTES = 2 * 2**20
ENTRY_KINDS = {
    "file": EntryKind.FILE,
    "folder": EntryKind.DIRECTORY,
    "link": EntryKind.SYMLINK,
    "other": EntryKind.OTHER,
}


class FileOperations(BaseSandboxSession):
    """The part of `SandgateSession` that reads and changes files."""

    state: SandgateSessionState
    driver: Driver

    async def read(self, path: Path, *, user: Any = None) -> io.IOBase:
        reply = await self._fetch("/files/content", path)
        return io.BytesIO(reply.content)

    async def ls(self, path: Path | str, *, user: Any = None) -> list[FileEntry]:
        reply = await self._fetch("/files", path)
        listing = reply.json()
        if listing["has_more"]:
            raise SandgateError(f"{path} has too many entries to list. Use a command.", status=413)
        return [_file_entry(entry) for entry in listing["entries"]]

    async def write(self, path: Path, data: io.IOBase, *, user: Any = None) -> None:
        await self._write_in_chunks("write", path, data)

    async def mkdir(self, path: Path | str, *, parents: bool = False, user: Any = None) -> None:
        # The SDK makes a file's folder before each write. Look first, so that no reviewer is asked for one that exists.
        try:
            await self._fetch("/files", path)
        except (WorkspaceReadNotFoundError, WorkspaceArchiveReadError):
            await self._change_file("make_folder", path)

    async def rm(self, path: Path | str, *, recursive: bool = False, user: Any = None) -> None:
        tolerated_errno = errno.ENOENT if recursive else 0
        await self._change_file("remove", path, recursive=recursive, tolerated_errno=tolerated_errno)

    async def mv(self, source: Path | str, destination: Path | str, *, user: Any = None) -> None:
        target = self._workspace_path(destination, for_write=True)
        await self._change_file("move", source, to=target.as_posix())

    async def same_file(
        self, left: Path | str, right: Path | str, *, follow_symlinks: bool = True, user: Any = None
    ) -> bool:
        return self.normalize_path(left) == self.normalize_path(right)

    async def persist_workspace(self) -> io.IOBase:
        reply = await self.driver.request("GET", "/files/archive")
        return _tar_without(reply.content, self._persist_workspace_skip_relpaths())

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self._extract_tar_archive(archive_path=Path(WORKSPACE), destination_root=Path(WORKSPACE), data=data)

    async def _write_new_file(self, path: Path, data: io.IOBase, *, user: Any = None, owner_only: bool = False) -> None:
        await self._write_in_chunks("create", path, data)

    async def _set_mode(self, path: str, mode: int) -> ExecResult:
        call = await self._send_call("change_file", operation="set_mode", path=path, mode=mode)
        problem = f"{call.remarks}\n{call.output}".strip() if call.exit_code != 0 else ""
        return ExecResult(stdout=b"", stderr=problem.encode(), exit_code=exit_code_of(call))

    def _workspace_path(self, path: Path | str, *, for_write: bool = False) -> Path:
        path = self.normalize_path(path, for_write=for_write)
        if not path.is_relative_to(WORKSPACE):  # the SDK has let it pass, so a grant names it
            raise ValueError(
                f"Sandgate's file operations reach only {WORKSPACE}, whatever extra_path_grants names. "
                f"Use a command for {path.as_posix()}."
            )
        return path

    async def _send_call(self, name: str, **arguments: Any) -> Call:
        """Send a call, keyed by its step. A copy of this state counts the same steps, so none of them runs twice."""
        self.state.step += 1
        step = self.state.step
        return await self.driver.call(name, arguments, f"step {step}", step=step)

    async def _write_in_chunks(self, operation: str, path: Path, data: io.IOBase) -> None:
        content = data.read()
        if isinstance(content, str):
            content = content.encode()
        for start in range(0, max(len(content), 1), CHUNK_BYTES):  # an empty file takes one call too
            chunk = base64.b64encode(content[start : start + CHUNK_BYTES]).decode()
            await self._change_file(operation if start == 0 else "append", path, data=chunk)

    async def _change_file(self, operation: str, path: Path | str, tolerated_errno: int = 0, **details: Any) -> None:
        path = self._workspace_path(path, for_write=True)
        call = await self._send_call("change_file", operation=operation, path=path.as_posix(), **details)
        if call.exit_code == errno.EEXIST:
            raise FileExistsError(errno.EEXIST, call.output.strip())
        if call.exit_code not in (0, tolerated_errno):
            message = f"{call.remarks}\n{call.output}".strip()
            raise WorkspaceArchiveWriteError(path=path, message=message, retryable=False)

    async def _fetch(self, route: str, path: Path | str) -> httpx2.Response:
        path = self._workspace_path(path)
        try:
            return await self.driver.request("GET", route, params={"path": path.as_posix()})
        except SandgateError as error:
            if error.status == 404:
                raise WorkspaceReadNotFoundError(path=path, cause=error) from error
            raise WorkspaceArchiveReadError(path=path, context={"reason": str(error)}, cause=error) from error


def _file_entry(listed: dict[str, Any]) -> FileEntry:
    return FileEntry(
        path=f"{WORKSPACE}/{listed['path']}",
        permissions=Permissions(directory=listed["kind"] == "folder"),
        owner="agent",
        group="agent",
        size=listed["size"],
        kind=ENTRY_KINDS[listed["kind"]],
    )


def _tar_without(archive: bytes, skipped: Collection[Path]) -> io.BytesIO:
    """Return a copy of the tar that has nothing at or below the `skipped` paths."""
    kept = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(archive)) as source, tarfile.open(fileobj=kept, mode="w") as target:
        for member in source:
            if any(Path(member.name).is_relative_to(path) for path in skipped):
                continue
            content = source.extractfile(member) if member.isfile() else None
            target.addfile(member, content)
    kept.seek(0)
    return kept


def exit_code_of(call: Call) -> int:
    return NOT_RUN_EXIT_CODE if call.exit_code is None else call.exit_code
