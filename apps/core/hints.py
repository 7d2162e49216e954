"""A hint says only "look at Postgres again". It can be lost, so whoever listens also polls."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable

from channels.layers import get_channel_layer
from django.db import connection, transaction
from redis import RedisError

from apps.core.loops import LoopThread

logger = logging.getLogger(__name__)
hint_thread = LoopThread("hints")


def announce_on_commit(topic: str) -> None:
    """A topic is the id of whatever changed: a run, a project, a user or a host."""
    transaction.on_commit(lambda: hint_thread.submit(_send(topic)))


async def _send(topic: str) -> None:
    try:
        await get_channel_layer().group_send(topic, {"type": "hint"})
    except (RedisError, OSError):
        logger.warning("Redis did not take a hint for %s", topic)


class Listener:
    """Hints fold into one flag, so a slow reader builds up no queue."""

    def __init__(self) -> None:
        self.heard = asyncio.Event()

    async def wait(self, seconds: float) -> bool:
        """Returns whether a hint came in time."""
        try:
            async with asyncio.timeout(seconds):
                await self.heard.wait()
        except TimeoutError:
            return False
        self.heard.clear()
        return True


@contextlib.asynccontextmanager
async def listen(*topics: str) -> AsyncIterator[Listener]:
    listener = Listener()
    relay = asyncio.create_task(_relay(topics, listener))
    try:
        yield listener
    finally:
        relay.cancel()


def wait_until(topic: str, check: Callable[[], object], seconds: float) -> None:
    """For a view that holds its answer back. It keeps no connection to Postgres while it waits."""
    heard, deadline = threading.Event(), time.monotonic() + seconds

    async def hear() -> None:
        async with listen(topic) as listener:
            while True:
                await listener.wait(1)
                heard.set()

    hearing = hint_thread.submit(hear())
    try:
        while not check() and (left := deadline - time.monotonic()) > 0:
            connection.close()
            heard.wait(left)
            heard.clear()
    finally:
        hearing.cancel()


async def _relay(topics: tuple[str, ...], listener: Listener) -> None:
    layer = get_channel_layer()
    while True:
        try:
            async with contextlib.AsyncExitStack() as subscriptions:
                channel = await layer.new_channel()
                for topic in topics:
                    subscriptions.push_async_callback(layer.group_discard, topic, channel)
                    await layer.group_add(topic, channel)
                while True:
                    listener.heard.set()  # the first time, for what happened while we subscribed
                    await layer.receive(channel)
        except (RedisError, OSError):
            if (task := asyncio.current_task()) and task.cancelling():
                return
            await asyncio.sleep(1)
