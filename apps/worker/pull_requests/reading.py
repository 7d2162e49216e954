"""Reading a repository's files out of a workspace. git runs on those only in a sandbox: see `read_repository.sh`."""

import asyncio
import contextlib
import io
import re
import socket
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from apps.core.errors import Conflict, TooLarge
from apps.core.paths import is_within
from apps.environments.config_types import Repository
from apps.policy.document import SandboxMode
from apps.runs.models import Run
from apps.worker.sandboxes.protocol import Command, SandboxSpec, shell
from apps.worker.sandboxes.registry import backend_of
from apps.worker.sandboxes.stdio_program import StderrTail
from apps.worker.workspace.ignored_files import GENERATED_FOLDERS
from sandgate_sandbox.places import WORKSPACE

SCRIPT = Path(__file__).with_name("read_repository.sh").read_text()
MAX_COMMITS = 5000
MAX_PACK_BYTES = 50 * 2**20
MAX_SECONDS = 300
MAX_LINE_BYTES = 200
READ_BYTES = 256 * 1024
ERROR_WAIT_SECONDS = 5
OBJECT_ID = r"([0-9a-f]{40}|[0-9a-f]{64})"
OUTPUTS = "outputs"
VARIABLES = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "MAX_COMMITS": str(MAX_COMMITS),
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "Sandgate"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "agent@sandgate.invalid"),
}


class RepositoryReader:
    """The worker's end of the script. All that it says is the agent's word."""

    def __init__(self, channel: socket.socket, errors: StderrTail, place: str) -> None:
        channel.setblocking(False)
        self._channel = channel
        self._errors = errors
        self._place = place
        self._unread = bytearray()

    async def history(self) -> dict[str, str]:
        """Return the commits that the work builds on, newest first, each with the id of its tree."""
        trees: dict[str, str] = {}
        for _ in range(MAX_COMMITS + 1):
            line = await self._read_line()
            if not line:
                return trees
            commit, tree = self._parse(f"{OBJECT_ID} {OBJECT_ID}", line)
            trees[commit] = tree
        raise self._unreadable("Its history can't be listed.")

    async def taken_from(self, base: str) -> list[str]:
        """Return the newest commits that the work has taken from that branch, which may since have lost them."""
        await self._write_line(base)
        commits: list[str] = []
        for _ in range(MAX_COMMITS + 1):
            line = await self._read_line()
            if not line:
                return commits
            commits += self._parse(OBJECT_ID, line)
        raise self._unreadable("Its history can't be listed.")

    async def pack(self, start: str, into: IO[bytes]) -> str:
        """Write a pack with a commit of the files on top of `start`, and return that commit's id."""
        await self._write_line(start)
        commit, size = self._parse(rf"{OBJECT_ID} +(\d+)", await self._read_line())
        if int(size) > MAX_PACK_BYTES:
            raise TooLarge(
                f"The changes take {int(size) >> 20:,} MiB, and a pull request can take {MAX_PACK_BYTES >> 20}. "
                "Delete what was built or downloaded, or add it to .gitignore."
            )
        while len(self._unread) < int(size):
            await self._receive()
        into.write(self._unread[: int(size)])
        into.seek(0, io.SEEK_SET)
        return commit

    async def _write_line(self, line: str) -> None:
        with contextlib.suppress(OSError):  # the next read says why it has ended
            await asyncio.get_running_loop().sock_sendall(self._channel, f"{line}\n".encode())

    async def _read_line(self) -> str:
        while b"\n" not in self._unread[:MAX_LINE_BYTES]:
            if len(self._unread) >= MAX_LINE_BYTES:
                raise self._unreadable("git gave an answer that makes no sense.")
            await self._receive()
        end = self._unread.index(b"\n")
        line = self._unread[:end].decode(errors="replace")
        del self._unread[: end + 1]
        return line

    async def _receive(self) -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = await asyncio.get_running_loop().sock_recv(self._channel, READ_BYTES)
        if data:
            self._unread += data
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ERROR_WAIT_SECONDS):
                while not self._errors.has_ended:  # its last words come by another way
                    await asyncio.sleep(0.05)
        raise self._unreadable(" ".join(str(self._errors).split()) or "Its sandbox ended. Try again.")

    def _parse(self, pattern: str, line: str) -> tuple[str, ...]:
        match = re.fullmatch(pattern, line)
        if match is None:
            raise self._unreadable("git gave an answer that makes no sense.")
        return match.groups()

    def _unreadable(self, why: str) -> Conflict:
        return Conflict(f"No commit can be made of {self._place}. {why}")


@contextlib.contextmanager
def reading_repository(run: Run, repository: Repository) -> Iterator[RepositoryReader]:
    """Start a sandbox that sees the workspace read-only, without the run's home folder, mounts or network."""
    variables = {
        **VARIABLES,
        "LEFT_OUT": "\n".join(_left_out(run, repository.path)),
        "OUTPUTS": OUTPUTS if repository.path == WORKSPACE else "",
    }
    command = Command(shell(SCRIPT), repository.path, variables, MAX_SECONDS, full_rate_bytes=READ_BYTES)
    errors = StderrTail()
    spec = SandboxSpec(run.id, SandboxMode.READ_ONLY, size=run.size, is_sibling=True)
    with contextlib.closing(backend_of(run.id).start(spec)) as sandbox:
        sandbox.listener.close()
        _, channel = sandbox.start_with_socket(command, errors)
        with channel:
            yield RepositoryReader(channel, errors, repository.path)


def _left_out(run: Run, place: str) -> Iterator[str]:
    """Yield patterns for what is no part of the work unless git tracks it: caches, and the run's other inputs."""
    yield from (f"{name}/" for name in (*GENERATED_FOLDERS, "*.egg-info"))
    environment = run.environment
    others = [f"{WORKSPACE}/{OUTPUTS}", *(each.path for each in (*environment.entries, *environment.files))]
    for path in others:
        if path != place and is_within(path, place):
            relative = str(PurePosixPath(path).relative_to(place))
            yield "/" + re.sub(r"([\\*?\[ ])", r"\\\1", relative).replace("\n", "?")
