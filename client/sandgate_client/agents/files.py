"""A session's files. Each change is one call through the gate, and none is a shell command."""

import base64
import errno
import io
import tarfile
from pathlib import Path
from typing import Any

from agents.sandbox.errors import WorkspaceArchiveReadError, WorkspaceArchiveWriteError, WorkspaceReadNotFoundError
from agents.sandbox.files import EntryKind, FileEntry
from agents.sandbox.session import BaseSandboxSession
from agents.sandbox.types import ExecResult, Permissions

from sandgate_client.agents.driver import Call, Driver
from sandgate_client.agents.manifests import WORKSPACE
from sandgate_client.agents.state import SandgateSessionState
from sandgate_client.errors import SandgateError

CHUNK_BYTES = 2 * 2**20
KINDS = {"file": EntryKind.FILE, "folder": EntryKind.DIRECTORY, "link": EntryKind.SYMLINK, "other": EntryKind.OTHER}


class Files(BaseSandboxSession):
    state: SandgateSessionState
    driver: Driver

    async def read(self, path: Path, *, user: Any = None) -> io.IOBase:
        return io.BytesIO((await self._fetch("/files/content", path)).content)

    async def ls(self, path: Path | str, *, user: Any = None) -> list[FileEntry]:
        listing = (await self._fetch("/files", path)).json()
        if listing["has_more"]:
            raise SandgateError(f"{path} has too many entries to list. Use a command.", status=413)
        return [
            FileEntry(
                path=f"{WORKSPACE}/{each['path']}",
                permissions=Permissions(directory=each["kind"] == "folder"),
                owner="agent",
                group="agent",
                size=each["size"],
                kind=KINDS[each["kind"]],
            )
            for each in listing["entries"]
        ]

    async def write(self, path: Path, data: io.IOBase, *, user: Any = None) -> None:
        await self._write("write", path, data)

    async def mkdir(self, path: Path | str, *, parents: bool = False, user: Any = None) -> None:
        try:
            await self._fetch("/files", path)  # the SDK makes a file's folder before each write, and that could ask
        except (WorkspaceReadNotFoundError, WorkspaceArchiveReadError):
            await self._change("make_folder", path)

    async def rm(self, path: Path | str, *, recursive: bool = False, user: Any = None) -> None:
        await self._change("remove", path, recursive=recursive, tolerated=errno.ENOENT if recursive else 0)

    async def mv(self, source: Path | str, destination: Path | str, *, user: Any = None) -> None:
        await self._change("move", source, to=self.normalize_path(destination, for_write=True).as_posix())

    async def same_file(
        self, left: Path | str, right: Path | str, *, follow_symlinks: bool = True, user: Any = None
    ) -> bool:
        return self.normalize_path(left) == self.normalize_path(right)

    async def persist_workspace(self) -> io.IOBase:
        whole, skipped = await self.driver.request("GET", "/files/archive"), self._persist_workspace_skip_relpaths()
        with (
            tarfile.open(fileobj=io.BytesIO(whole.content)) as source,
            tarfile.open(fileobj=(kept := io.BytesIO()), mode="w") as target,
        ):
            for member in source:
                if not any(Path(member.name).is_relative_to(each) for each in skipped):
                    target.addfile(member, source.extractfile(member) if member.isfile() else None)
        kept.seek(0)
        return kept

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self._extract_tar_archive(archive_path=Path(WORKSPACE), destination_root=Path(WORKSPACE), data=data)

    async def _write_new_file(self, path: Path, data: io.IOBase, *, user: Any = None, owner_only: bool = False) -> None:
        await self._write("create", path, data)

    async def _exec_checked_nonzero(self, *command: str | Path) -> ExecResult:
        if command[0] != "chmod":
            return await super()._exec_checked_nonzero(*command)
        await self._change("set_mode", command[2], mode=int(str(command[1]), 8) & 0o777)
        return ExecResult(stdout=b"", stderr=b"", exit_code=0)

    async def _call(self, name: str, **arguments: Any) -> Call:
        """A copy of this state counts the same steps, so the server runs none of them twice."""
        self.state.step = step = self.state.step + 1
        return await self.driver.call(name, arguments, f"step {step}", step=step)

    async def _write(self, operation: str, path: Path, data: io.IOBase) -> None:
        content = data.read()
        content = content.encode() if isinstance(content, str) else content
        for start in range(0, len(content) or 1, CHUNK_BYTES):
            chunk = base64.b64encode(content[start : start + CHUNK_BYTES]).decode()
            await self._change("append" if start else operation, path, data=chunk)

    async def _change(self, operation: str, path: Path | str, tolerated: int = 0, **details: Any) -> None:
        path = self.normalize_path(path, for_write=True)
        call = await self._call("change_file", operation=operation, path=path.as_posix(), **details)
        if call.exit_code == errno.EEXIST:
            raise FileExistsError(errno.EEXIST, call.output.strip())
        if call.exit_code not in (0, tolerated):
            raise WorkspaceArchiveWriteError(
                path=path, message=f"{call.remarks}\n{call.output}".strip(), retryable=False
            )

    async def _fetch(self, route: str, path: Path | str) -> Any:
        path = self.normalize_path(path)
        try:
            return await self.driver.request("GET", route, params={"path": path.as_posix()})
        except SandgateError as error:
            if error.status == 404:
                raise WorkspaceReadNotFoundError(path=path, cause=error) from error
            raise WorkspaceArchiveReadError(path=path, context={"reason": str(error)}, cause=error) from error
