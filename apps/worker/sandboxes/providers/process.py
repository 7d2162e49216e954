"""The bridge's process. It makes a sandbox and carries packets to the station in it, or deletes one and looks again."""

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
from sandgate_sandbox import frames, shipped
from sandgate_sandbox.station.mailbox import COURIER, FETCH, FETCH_AGAIN, POST

CALL_SECONDS, RETRY_SECONDS, LOOKS = 45, 60, 5
PIECE = 60_000
APPEND = "import os,sys;os.makedirs(sys.argv[1],0o700,True);open(sys.argv[1]+'/code','a').write(sys.argv[2])"
START = (
    "import base64,io,sys,zipfile;t=sys.argv[1];"
    "zipfile.ZipFile(io.BytesIO(base64.b64decode(open(t+'/code').read()))).extractall(t);"
    "sys.path.append(t);from sandgate_sandbox.station.mailbox import main;main()"
)


def main() -> None:
    worker = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    asyncio.run(_serve(worker, frames.read(worker)[0]))


async def _serve(worker: socket.socket, task: dict[str, Any]) -> None:
    try:
        account = Account(task["key"], task["options"], task.get("lifetime_seconds", 0))
        provider = importlib.import_module(task["module"]).provider(account)
        if "delete" in task:
            worker.sendall(frames.encode({"exists": await _delete(provider, task["delete"])}))
        else:
            await _Session(worker, provider).run(task["patience"])
        await provider.close()
    except Exception as error:
        with contextlib.suppress(OSError):
            worker.sendall(frames.encode({"error": f"{type(error).__name__}: {error}"}))
    os._exit(0)  # a thread may still wait for the worker


async def _delete(provider: Provider, sandbox_id: str) -> bool | None:
    """Only the provider's answer afterwards counts, whatever the deletion itself reported."""
    with contextlib.suppress(Exception):
        await provider.delete(sandbox_id)
    for _ in range(LOOKS - 1):
        if not (exists := await provider.exists(sandbox_id)):
            return exists
        await asyncio.sleep(1)
    return await provider.exists(sandbox_id)


class _Session:
    def __init__(self, worker: socket.socket, provider: Provider) -> None:
        self._worker, self._provider, self._top = worker, provider, f"/tmp/sandgate-{secrets.token_hex(4)}"

    async def run(self, patience: int) -> None:
        sandbox_id = await self._provider.create()
        try:
            self._worker.sendall(frames.encode({"id": sandbox_id}))
            code = _code()
            for start in range(0, len(code), PIECE):
                await self._python(APPEND, code[start : start + PIECE])
            await self._python(START, str(patience))
            self._worker.sendall(frames.encode({"ready": True}))
            jobs = [asyncio.create_task(job) for job in (self._post(), self._fetch())]
            await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            for job in jobs:
                job.cancel()
            self._worker.shutdown(socket.SHUT_RDWR)
        finally:
            with contextlib.suppress(Exception):
                await self._provider.delete(sandbox_id)

    async def _post(self) -> None:
        while True:
            packet = (await asyncio.to_thread(frames.read, self._worker))[1]
            await self._deliver(message := POST + base64.b64encode(packet), message)

    async def _fetch(self) -> None:
        while True:
            self._worker.sendall(frames.encode({}, await self._deliver(FETCH, FETCH_AGAIN)))

    async def _deliver(self, message: bytes, repeat: bytes) -> bytes:
        """A packet that arrives twice counts once."""
        failed_at = None
        while True:
            try:
                return base64.b64decode(await self._python(COURIER, message.decode()))
            except Exception:
                failed_at, message = failed_at or time.monotonic(), repeat
                if time.monotonic() - failed_at > RETRY_SECONDS:
                    raise
                await asyncio.sleep(1)

    async def _python(self, script: str, argument: str) -> str:
        ran = await self._provider.run(["python3", "-ISc", script, self._top, argument], CALL_SECONDS)
        if ran.exit_code:
            raise RuntimeError(f"python3, 3.9 or later, failed in its sandbox: {(ran.errors or ran.output)[-300:]}")
        return ran.output


def _code() -> str:
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as files:
        for name, content in shipped.code_files("python3").items():
            files.writestr(name, content)
    return base64.b64encode(archive.getvalue()).decode()
