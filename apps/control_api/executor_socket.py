"""`/executor/RUN/`: the WebSocket to which `sandgate-executor` connects.

Text messages manage the connection: the server sends `welcome`, the executor answers `hello`, and the server sends
`ready` once it has reached the run's worker. From then on, binary messages are relayed between the executor and that
worker. When the server tells the executor to leave or to erase its files, the executor reports back with `parting`.
"""

import asyncio
import contextlib
import json
import logging
from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from pydantic import ValidationError

from apps.core.database import in_database_thread
from apps.core.errors import Forbidden, SandgateError
from apps.core.json_bodies import parse_object
from apps.egress.streams import DISCONNECT_ERRORS, first_of
from apps.lifecycle.ask_host.stream import FRAME_BYTES, Stream
from apps.lifecycle.executors.connections import ExecutorConnection, Hello, Instruction
from sandgate_sandbox.reliable_stream import SILENCE_SECONDS

logger = logging.getLogger(__name__)
POLL_SECONDS = 1
PARTING_SECONDS = 60  # how long an executor that was told to go has to report back


class ExecutorSocket(AsyncWebsocketConsumer):
    channel_layer_alias = None
    task: asyncio.Task[None] | None = None
    worker_stream: Stream | None = None

    async def connect(self) -> None:
        authorization = dict(self.scope["headers"]).get(b"authorization", b"")
        credential = authorization.decode("latin-1").removeprefix("Bearer ")
        self.connection = ExecutorConnection(self.scope["url_route"]["kwargs"]["run_id"], credential)
        order = await in_database_thread(self.connection.order)
        if order is Instruction.LEAVE:
            await self.close()
            return
        self.hello: asyncio.Future[dict[str, Any]] = asyncio.Future()
        await self.accept()
        self.task = asyncio.create_task(self._serve(order))

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if bytes_data and self.worker_stream and len(bytes_data) <= FRAME_BYTES:
            try:
                await self.worker_stream.send(bytes_data)
            except DISCONNECT_ERRORS:
                await self.close()
        elif text_data:
            with contextlib.suppress(ValueError, TypeError, KeyError, SandgateError):  # a malformed message is ignored
                await self._handle_message(parse_object(text_data.encode()))

    async def disconnect(self, code: int) -> None:
        if self.task:
            self.task.cancel()
            await self._close_worker_stream()
            await in_database_thread(self.connection.end)

    async def _handle_message(self, message: dict[str, Any]) -> None:
        if message["op"] == "hello" and not self.hello.done():
            self.hello.set_result(message)
        elif message["op"] == "parting":
            await in_database_thread(self._record_parting, message)
            await self.close()

    def _record_parting(self, message: dict[str, Any]) -> None:
        self.connection.record_parting(
            is_quiet=message["is_quiet"] is True,
            has_erased=message["has_erased"] is True,
            workspace_id=str(message["workspace_id"])[:64],
        )

    async def _serve(self, order: Instruction) -> None:
        try:
            if order is Instruction.STAY:
                await self._handshake()
                with contextlib.suppress(*DISCONNECT_ERRORS):
                    await first_of(self._relay_from_worker(), self._wait_until_told_to_go())
                await self._close_worker_stream()
                order = await in_database_thread(self.connection.order)
            if order in (Instruction.ERASE, Instruction.LEAVE):
                await self._send_message(op=order)
                await asyncio.sleep(PARTING_SECONDS)
        except Forbidden as error:
            await self._send_message(op="refused", reason=error.message)
        except ValidationError:
            await self._send_message(op="refused", reason="This server speaks version 1 of the executor's protocol.")
        except (SandgateError, OSError):
            pass  # no worker answers yet, or the worker has gone; the executor will connect again
        except Exception:
            logger.exception("An executor's socket failed")
        with contextlib.suppress(OSError, RuntimeError):  # the socket may be closed already
            await self.close()

    async def _handshake(self) -> None:
        directory = await in_database_thread(self.connection.workspace_directory)
        await self._send_message(op="welcome", workspace_directory=directory, patience=settings.REMOTE_SECONDS)
        message = await asyncio.wait_for(self.hello, SILENCE_SECONDS)
        hello = Hello.model_validate(message)
        self.worker_stream = await self.connection.connect_to_worker(hello)
        await self._send_message(op="ready")

    async def _relay_from_worker(self) -> None:
        while self.worker_stream:
            data = await asyncio.wait_for(self.worker_stream.receive(), SILENCE_SECONDS)
            await self.send(bytes_data=data)

    async def _wait_until_told_to_go(self) -> None:
        while await in_database_thread(self.connection.order) is Instruction.STAY:
            await asyncio.sleep(POLL_SECONDS)

    async def _close_worker_stream(self) -> None:
        stream = self.worker_stream
        self.worker_stream = None  # before the await, so that nothing more is sent to it
        if stream:
            await stream.aclose()

    async def _send_message(self, **message: object) -> None:
        await self.send(text_data=json.dumps(message))
