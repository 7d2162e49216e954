"""Turning a manifest into the workspace that a run starts with, so that filling it takes no commands."""

import io
import tarfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from agents.sandbox import Manifest
from agents.sandbox.entries import BaseEntry, GitRepo, Mount
from agents.sandbox.materialization import MaterializedFile
from agents.sandbox.session import BaseSandboxSession, SandboxSessionState
from agents.sandbox.types import ExecResult

WORKSPACE = "/workspace"


def require_supported(manifest: Manifest) -> None:
    if feature := _unsupported_feature(manifest):
        raise ValueError(f"A Sandgate sandbox can't have {feature}.")


def _unsupported_feature(manifest: Manifest) -> str | None:
    has_mounts = any(isinstance(entry, Mount) for _, entry in manifest.iter_entries())
    if manifest.root.rstrip("/") != WORKSPACE:
        return f"a root other than {WORKSPACE}"
    if manifest.users or manifest.groups:
        return "users, groups or run_as"
    if has_mounts:
        return "mounts of cloud storage"
    if any(grant.host_path for grant in manifest.extra_path_grants):
        return "path grants with a host_path"
    return None


def _relative_path(path: Path | str) -> str:
    absolute = PurePosixPath(WORKSPACE, Path(path).as_posix())
    return str(absolute.relative_to(WORKSPACE))


class ManifestPacker(BaseSandboxSession):
    """A session without a sandbox. The SDK's entries write themselves into it, and it collects them for an archive."""

    def __init__(self, state: SandboxSessionState) -> None:
        self.state = state
        self.repositories: list[dict[str, str]] = []
        self.entries_after_start: list[tuple[Path, BaseEntry]] = []  # only commands can make these
        self._files: dict[str, bytes | None] = {}  # None for a folder
        self._modes: dict[str, int] = {}

    def archive(self) -> bytes:
        if not self._files:
            return b""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            for path, content in self._files.items():
                member = tarfile.TarInfo(path)
                member.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
                member.size = len(content or b"")
                member.mode = self._modes.get(path, 0o644)
                archive.addfile(member, io.BytesIO(content or b""))
        return packed.getvalue()

    async def write(self, path: Path, data: io.IOBase, *, user: Any = None) -> None:
        self._files[_relative_path(path)] = data.read()

    async def mkdir(self, path: Path | str, *, parents: bool = False, user: Any = None) -> None:
        if _relative_path(path) != ".":
            self._files.setdefault(_relative_path(path), None)

    async def _apply_entry_batch(
        self, entries: Sequence[tuple[Path, BaseEntry]], *, base_dir: Path
    ) -> list[MaterializedFile]:
        for path, entry in entries:
            if not isinstance(entry, GitRepo):
                await entry.apply(self, path, base_dir)
            elif entry.subpath:
                self.entries_after_start.append((path, entry))
            else:
                url = f"https://{entry.host}/{entry.repo}.git"
                self.repositories.append({"type": "git", "path": _relative_path(path), "url": url, "ref": entry.ref})
        return []

    async def pack(self) -> None:
        entries = self.state.manifest.validated_entries()
        placed = [(Path(WORKSPACE, path), entry) for path, entry in entries.items()]
        await self._apply_entry_batch(placed, base_dir=Path.cwd())

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        if command[0] != "chmod":
            raise ValueError(f"A manifest's entry wants to run {command[0]}, which Sandgate can't do before the start.")
        self._modes[_relative_path(command[2])] = int(str(command[1]), 8)
        return ExecResult(stdout=b"", stderr=b"", exit_code=0)

    async def read(self, path: Path, *, user: Any = None) -> io.IOBase:
        content = self._files.get(_relative_path(path))
        if content is None:
            raise FileNotFoundError(path)
        return io.BytesIO(content)

    async def running(self) -> bool:
        return False

    async def persist_workspace(self) -> io.IOBase:
        return io.BytesIO(self.archive())

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        raise NotImplementedError  # the SDK's base class demands this method, but a packer is never restored
