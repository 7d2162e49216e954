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


def check(manifest: Manifest) -> None:
    lacking = {
        f"a root other than {WORKSPACE}": manifest.root.rstrip("/") != WORKSPACE,
        "users, groups or run_as": manifest.users or manifest.groups,
        "mounts of cloud storage": any(isinstance(entry, Mount) for _, entry in manifest.iter_entries()),
        "path grants with a host_path": any(grant.host_path for grant in manifest.extra_path_grants),
    }
    if asked := [feature for feature, is_asked in lacking.items() if is_asked]:
        raise ValueError(f"A Sandgate sandbox can't have {asked[0]}.")


def relative(path: Path | str) -> str:
    return str(PurePosixPath(WORKSPACE, Path(path).as_posix()).relative_to(WORKSPACE))


class Packer(BaseSandboxSession):
    """The SDK's entries write themselves into a session. This one only collects what they write."""

    def __init__(self, state: SandboxSessionState) -> None:
        self.state = state
        self.repositories: list[dict[str, str]] = []
        self.later: list[tuple[Path, BaseEntry]] = []  # what only commands can make
        self._files: dict[str, bytes | None] = {}  # None for a folder
        self._modes: dict[str, int] = {}

    def archive(self) -> bytes:
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
            for path, content in self._files.items():
                member = tarfile.TarInfo(path)
                member.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
                member.size, member.mode = len(content or b""), self._modes.get(path, 0o644)
                archive.addfile(member, io.BytesIO(content or b""))
        return packed.getvalue() if self._files else b""

    async def write(self, path: Path, data: io.IOBase, *, user: Any = None) -> None:
        self._files[relative(path)] = data.read()

    async def mkdir(self, path: Path | str, *, parents: bool = False, user: Any = None) -> None:
        if relative(path) != ".":
            self._files.setdefault(relative(path), None)

    async def _apply_entry_batch(
        self, entries: Sequence[tuple[Path, BaseEntry]], *, base_dir: Path
    ) -> list[MaterializedFile]:
        for path, entry in entries:
            if not isinstance(entry, GitRepo):
                await entry.apply(self, path, base_dir)
            elif entry.subpath:
                self.later.append((path, entry))
            else:
                url = f"https://{entry.host}/{entry.repo}.git"
                self.repositories.append({"type": "git", "path": relative(path), "url": url, "ref": entry.ref})
        return []

    async def pack(self) -> None:
        entries = self.state.manifest.validated_entries()
        await self._apply_entry_batch([(Path(WORKSPACE, path), entries[path]) for path in entries], base_dir=Path.cwd())

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        if command[0] != "chmod":
            raise ValueError(f"A manifest's entry wants to run {command[0]}, which Sandgate can't do before the start.")
        self._modes[relative(command[2])] = int(str(command[1]), 8)
        return ExecResult(stdout=b"", stderr=b"", exit_code=0)

    async def read(self, path: Path, *, user: Any = None) -> io.IOBase:
        if (content := self._files.get(relative(path))) is None:
            raise FileNotFoundError(path)
        return io.BytesIO(content)

    async def running(self) -> bool:
        return False

    async def persist_workspace(self) -> io.IOBase:
        return io.BytesIO(self.archive())

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        raise NotImplementedError
