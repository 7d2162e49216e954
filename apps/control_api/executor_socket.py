"""`/executor/RUN/`: where `sandgate-executor` dials in. Text is about the connection, and bytes are the line."""

import asyncio
import contextlib
import json
import logging
from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from pydantic import ValidationError

from apps.core.database import query
from apps.core.errors import Forbidden, SandgateError
from apps.core.json_bodies import parse_object
from apps.egress.wire import HANG_UPS, first_of
from apps.lifecycle.ask_host.stream import FRAME_BYTES, Stream
from apps.lifecycle.executors.connections import Hello, Order, Visit
from sandgate_sandbox.line import SILENCE_SECONDS

logger = logging.getLogger(__name__)
POLL_SECONDS, PARTING_SECONDS = 1, 60


class ExecutorSocket(AsyncWebsocketConsumer):
    channel_layer_alias = None
    task: asyncio.Task[None] | None = None
    host: Stream | None = None

    async def connect(self) -> None:
        credential = dict(self.scope["headers"]).get(b"authorization", b"").decode("latin-1").removeprefix("Bearer ")
        self.visit = Visit(self.scope["url_route"]["kwargs"]["run_id"], credential)
        if (order := await query(self.visit.order)) is Order.LEAVE:
            await self.close()
            return
        self.hello: asyncio.Future[dict[str, Any]] = asyncio.Future()
        await self.accept()
        self.task = asyncio.create_task(self._serve(order))

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if bytes_data and self.host and len(bytes_data) <= FRAME_BYTES:
            try:
                await self.host.send(bytes_data)
            except HANG_UPS:
                await self.close()
        elif text_data:
            with contextlib.suppress(ValueError, TypeError, KeyError, SandgateError):
                await self._hear(parse_object(text_data.encode()))

    async def disconnect(self, code: int) -> None:
        if self.task:
            self.task.cancel()
            await self._leave_host()
            await query(self.visit.end)

    async def _hear(self, message: dict[str, Any]) -> None:
        if message["op"] == "hello" and not self.hello.done():
            self.hello.set_result(message)
        elif message["op"] == "parting":
            facts = {name: message[name] is True for name in ("is_quiet", "has_erased")}
            await query(lambda: self.visit.record_parting(**facts, workspace_id=str(message["workspace_id"])[:64]))
            await self.close()

    async def _serve(self, order: Order) -> None:
        try:
            if order is Order.STAY:
                await self._welcome()
                with contextlib.suppress(*HANG_UPS):
                    await first_of(self._relay(), self._until_ordered())
                await self._leave_host()
                order = await query(self.visit.order)
            if order in (Order.ERASE, Order.LEAVE):
                await self._say(op=order)
                await asyncio.sleep(PARTING_SECONDS)
        except Forbidden as error:
            await self._say(op="refused", reason=error.message)
        except ValidationError:
            await self._say(op="refused", reason="This server speaks version 1 of the executor's protocol.")
        except (SandgateError, OSError):
            pass  # no host answers yet, or it has left. It tries again
        except Exception:
            logger.exception("An executor's socket failed")
        with contextlib.suppress(OSError, RuntimeError):  # it is closed already
            await self.close()

    async def _welcome(self) -> None:
        directory = await query(self.visit.workspace_directory)
        await self._say(op="welcome", workspace_directory=directory, patience=settings.REMOTE_SECONDS)
        hello = Hello.model_validate(await asyncio.wait_for(self.hello, SILENCE_SECONDS))
        self.host = await self.visit.connect_to_worker(hello)
        await self._say(op="ready")

    async def _relay(self) -> None:
        while self.host:
            await self.send(bytes_data=await asyncio.wait_for(self.host.receive(), SILENCE_SECONDS))

    async def _until_ordered(self) -> None:
        while await query(self.visit.order) is Order.STAY:
            await asyncio.sleep(POLL_SECONDS)

    async def _leave_host(self) -> None:
        host, self.host = self.host, None
        if host:
            await host.aclose()

    async def _say(self, **message: object) -> None:
        await self.send(text_data=json.dumps(message))
