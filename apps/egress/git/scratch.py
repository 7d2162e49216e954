"""A bare repository that the worker makes for one job, and deletes after it.

Its objects can be an agent's work, so git runs here as it would on a server: with no settings but ours, no hooks and no
files checked out, and within limits of memory, time and disk.
"""

import asyncio
import contextlib
import fcntl
import os
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import IO

from django.conf import settings

from apps.core import disk
from apps.core.text import decode, shorten
from apps.egress.blocked import Blocked
from apps.egress.git.remote import Remote, RemoteRelay
from apps.egress.models import Cause
from apps.egress.streams import READ_BYTES, first_of

MAX_SECONDS = 300  # for the whole job
MAX_FETCHED_BYTES = 2**30
MAX_OUTPUT_BYTES = 64 * 2**20  # of one command
MAX_MEMORY_KIB = 2**20
# A small pack can describe a huge object, or a billion files.
GIT_WITHIN_MEMORY = ("/bin/sh", "-c", f'ulimit -d {MAX_MEMORY_KIB}; exec git "$@"', "git")
MAX_ERROR_BYTES = 64 * 1024
CHECK_SECONDS = 0.2
SHA1_LENGTH = 40
CONFIG = """
[remote "origin"]
    url = {url}
    # With these, git fetches a tree or a file only when it needs it.
    promisor = true
    partialCloneFilter = blob:none
[protocol]
    allow = never
[protocol "http"]
    allow = always
[gc]
    auto = 0
[maintenance]
    auto = false
[pack]
    threads = 1
[core]
    fsync = none
"""


class GitFailed(Exception):
    """A git command failed. The text is git's own reason."""

    def __init__(self, reason: str, output: bytes = b"") -> None:
        super().__init__(reason)
        self.output = output


class ScratchRepository:
    def __init__(self, path: Path, relay: RemoteRelay, url: str, object_format: str) -> None:
        self.path = path
        self.object_format = object_format
        self._relay = relay
        self._url = url

    async def git(
        self, *arguments: str, stdin: bytes | IO[bytes] = b"", variables: dict[str, str] | None = None
    ) -> bytes:
        """Run git, and return its output. Raise Blocked if the forge or a limit made it fail, and else GitFailed."""
        self._relay.problem = None
        with _as_file(stdin) as input_file, tempfile.TemporaryFile(dir=self.path) as errors:
            process = await self._start(arguments, input_file, errors, variables or {})
            try:
                output = await first_of(_output_of(process), self._raise_at_limit())
            finally:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    await process.communicate()
            if process.returncode == 0:
                return output
            errors.seek(0)
            raise self._relay.problem or GitFailed(self._reason_in(errors.read(MAX_ERROR_BYTES)), output)

    async def lines(self, *arguments: str, given: Iterable[str] = ()) -> list[str]:
        """Run git with `given` as the lines of its input, and return the lines of its output."""
        output = await self.git(*arguments, stdin="".join(f"{line}\n" for line in given).encode())
        return decode(output).split("\n")[:-1]

    async def _start(
        self, arguments: Iterable[str], stdin: IO[bytes], errors: IO[bytes], variables: dict[str, str]
    ) -> asyncio.subprocess.Process:
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_DIR": str(self.path),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_TERMINAL_PROMPT": "0",
            **variables,
        }
        if not shutil.which("git"):
            raise Blocked(Cause.LIMIT, "The worker has no git to examine it with.", "Install git there.")
        return await asyncio.create_subprocess_exec(
            *GIT_WITHIN_MEMORY,
            *arguments,
            cwd=self.path,
            env=environment,
            stdin=stdin,
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )

    async def _raise_at_limit(self) -> bytes:
        while True:
            if self._relay.received_bytes > MAX_FETCHED_BYTES:
                raise Blocked(Cause.LIMIT, f"Examining it takes over {MAX_FETCHED_BYTES >> 30} GiB from the forge.")
            if not disk.room().fits(self._relay.received_bytes):
                raise Blocked(Cause.LIMIT, "The worker has too little free disk to examine it.")
            await asyncio.sleep(CHECK_SECONDS)

    def _reason_in(self, errors: bytes) -> str:
        text = decode(errors).replace(self._url, "the repository").replace(str(self.path), ".")
        lines = [line for line in text.splitlines() if line.strip() and not line.startswith(("warning:", "hint:"))]
        return shorten(" ".join(line.removeprefix("fatal: ").strip() for line in lines), 500)


@contextlib.asynccontextmanager
async def scratch_repository(remote: Remote, id_length: int = SHA1_LENGTH) -> AsyncIterator[ScratchRepository]:
    """Yield an empty repository whose `origin` is the remote. The length of an id tells which hash the remote uses."""
    relay = RemoteRelay(remote)
    object_format = "sha1" if id_length == SHA1_LENGTH else "sha256"
    try:
        with _scratch_folder() as path:
            async with asyncio.timeout(MAX_SECONDS), relay.serving() as url:
                repository = ScratchRepository(path, relay, url, object_format)
                await repository.git("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
                with (path / "config").open("a") as config:
                    config.write(CONFIG.format(url=url))
                yield repository
    except TimeoutError:
        raise Blocked(Cause.LIMIT, f"The work with {remote.url} took over {MAX_SECONDS} seconds.") from None


def remove_abandoned() -> None:
    """Remove the repositories of a worker that was killed, which hold runs' files unsealed. It waits for no job."""
    with contextlib.suppress(BlockingIOError), _locked_parent(fcntl.LOCK_EX | fcntl.LOCK_NB) as parent:
        for path in parent.iterdir():
            shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    with (
        _locked_parent(fcntl.LOCK_SH) as parent,
        tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as path,
    ):
        yield Path(path)


@contextlib.contextmanager
def _locked_parent(lock: int) -> Iterator[Path]:
    parent = settings.DATA.temporary / "git"
    parent.mkdir(exist_ok=True)
    descriptor = os.open(parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, lock)
        yield parent
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _as_file(content: bytes | IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield a file whose descriptor is at the same position as the file, whatever Python has buffered."""
    if isinstance(content, bytes):
        with tempfile.TemporaryFile(dir=settings.DATA.temporary) as file:
            file.write(content)
            file.seek(0)
            yield file
    else:
        descriptor = content.fileno()
        content.flush()
        os.lseek(descriptor, content.tell(), os.SEEK_SET)
        yield content


async def _output_of(process: asyncio.subprocess.Process) -> bytes:
    assert process.stdout
    output = bytearray()
    while piece := await process.stdout.read(READ_BYTES):
        output += piece
        if len(output) > MAX_OUTPUT_BYTES:
            raise Blocked(Cause.LIMIT, "It has too many files or commits to examine.")
    await process.wait()
    return bytes(output)
