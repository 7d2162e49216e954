"""The program of a `ProviderProcess`. Its standard input is a socket to the worker, whose first frame gives its task.

Either it makes a sandbox, starts a remote agent there and relays packets until the worker hangs up. Or it deletes a
sandbox, and then checks that it is gone.
"""

import asyncio
import base64
import contextlib
import importlib
import io
import os
import secrets
import socket
import time
import zipfile
from typing import Any

from apps.worker.sandboxes.providers.interface import Account, Provider
from sandgate_sandbox import frames, provided_files
from sandgate_sandbox.remote_agent.packet_server import CLIENT_SCRIPT, FETCH, FETCH_AGAIN, POST

CALL_SECONDS = 45
RETRY_SECONDS = 60
DELETION_CHECKS = 5
UPLOAD_PIECE_CHARACTERS = 60_000

# These scripts run in the sandbox, each with a folder as its first argument.
# The first one adds its second argument to the uploaded code.
APPEND_SCRIPT = (
    "import os, sys; "
    "os.makedirs(sys.argv[1], 0o700, exist_ok=True); "
    "open(sys.argv[1] + '/code', 'a').write(sys.argv[2])"
)
# The second one unpacks that code, and starts the remote agent from it.
START_SCRIPT = (
    "import base64, io, sys, zipfile; "
    "folder = sys.argv[1]; "
    "archive = base64.b64decode(open(folder + '/code').read()); "
    "zipfile.ZipFile(io.BytesIO(archive)).extractall(folder); "
    "sys.path.append(folder); "
    "from sandgate_sandbox.remote_agent.packet_server import main; "
    "main()"
)


def main() -> None:
    worker = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    task, _ = frames.read(worker)
    asyncio.run(_serve(worker, task))


async def _serve(worker: socket.socket, task: dict[str, Any]) -> None:
    try:
        account = Account(task["key"], task["options"], task.get("lifetime_seconds", 0))
        provider = importlib.import_module(task["module"]).provider(account)
        if "delete" in task:
            exists = await _delete(provider, task["delete"])
            worker.sendall(frames.encode({"exists": exists}))
        else:
            await _Session(worker, provider).run(task["silence_limit"])
        await provider.close()
    except Exception as error:
        with contextlib.suppress(OSError):
            worker.sendall(frames.encode({"error": f"{type(error).__name__}: {error}"}))
    os._exit(0)  # a thread may still wait for the worker


async def _delete(provider: Provider, sandbox_id: str) -> bool | None:
    """Return whether the sandbox still exists. Only that answer counts, whatever the deletion itself reported."""
    with contextlib.suppress(Exception):
        await provider.delete(sandbox_id)
    for _ in range(DELETION_CHECKS - 1):
        exists = await provider.exists(sandbox_id)
        if not exists:
            return exists
        await asyncio.sleep(1)
    return await provider.exists(sandbox_id)


class _Session:
    def __init__(self, worker: socket.socket, provider: Provider) -> None:
        self._worker = worker
        self._provider = provider
        self._folder = f"/tmp/sandgate-{secrets.token_hex(4)}"

    async def run(self, silence_limit: int) -> None:
        sandbox_id = await self._provider.create()
        try:
            self._worker.sendall(frames.encode({"id": sandbox_id}))
            await self._start_remote_agent(silence_limit)
            self._worker.sendall(frames.encode({"ready": True}))
            jobs = [asyncio.create_task(self._post_packets()), asyncio.create_task(self._fetch_packets())]
            await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            for job in jobs:
                job.cancel()
            self._worker.shutdown(socket.SHUT_RDWR)
        finally:
            with contextlib.suppress(Exception):
                await self._provider.delete(sandbox_id)

    async def _start_remote_agent(self, silence_limit: int) -> None:
        code = _zipped_code()
        for start in range(0, len(code), UPLOAD_PIECE_CHARACTERS):
            await self._run_python(APPEND_SCRIPT, code[start : start + UPLOAD_PIECE_CHARACTERS])
        await self._run_python(START_SCRIPT, str(silence_limit))

    async def _post_packets(self) -> None:
        while True:
            _, packet = await asyncio.to_thread(frames.read, self._worker)
            message = POST + base64.b64encode(packet)
            await self._deliver(message, on_retry=message)

    async def _fetch_packets(self) -> None:
        while True:
            packet = await self._deliver(FETCH, on_retry=FETCH_AGAIN)
            self._worker.sendall(frames.encode({}, packet))

    async def _deliver(self, message: bytes, on_retry: bytes) -> bytes:
        """Return the packet server's answer. A retry is safe, because a packet that arrives twice counts once."""
        first_failed_at = None
        while True:
            try:
                return base64.b64decode(await self._run_python(CLIENT_SCRIPT, message.decode()))
            except Exception:
                if first_failed_at is None:
                    first_failed_at = time.monotonic()
                if time.monotonic() - first_failed_at > RETRY_SECONDS:
                    raise
                message = on_retry
                await asyncio.sleep(1)

    async def _run_python(self, script: str, argument: str) -> str:
        result = await self._provider.run(["python3", "-ISc", script, self._folder, argument], CALL_SECONDS)
        if result.exit_code:
            cause = (result.errors or result.output)[-300:]
            raise RuntimeError(f"python3, 3.9 or later, failed in its sandbox: {cause}")
        return result.output


def _zipped_code() -> str:
    """Return the package `sandgate_sandbox` as a zip archive in base64."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        for name, content in provided_files.code_files("python3").items():
            files.writestr(name, content)
    return base64.b64encode(archive.getvalue()).decode()
