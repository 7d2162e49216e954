"""A hint says only "look at Postgres again". It can be lost, so whoever listens also polls."""

import asyncio
import contextlib
import contextvars
import functools
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator

from channels.layers import get_channel_layer
from django.db import connection, transaction
from redis import RedisError

from apps.core.loops import LoopThread

logger = logging.getLogger(__name__)
hint_thread = LoopThread("hints")
LINGER_SECONDS = 2
POLL_SECONDS = 1
Hear = Callable[[], object]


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


class _Topic:
    """One subscription for all who listen on a loop. It lingers, since the next request often wants it again."""

    def __init__(self, name: str, topics: dict[str, "_Topic"]) -> None:
        self._name, self._topics = name, topics
        self._hearers: set[Hear] = set()
        self._ending: asyncio.TimerHandle | None = None
        self._relay = asyncio.create_task(self._relay_for_ever(), context=contextvars.Context())

    def add(self, hear: Hear) -> None:
        self._hearers.add(hear)
        if self._ending:
            self._ending.cancel()
        hear()  # for what happened until now

    def discard(self, hear: Hear) -> None:
        self._hearers.discard(hear)
        if not self._hearers:
            self._ending = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._end)

    def _end(self) -> None:
        del self._topics[self._name]
        self._relay.cancel()

    async def _relay_for_ever(self) -> None:
        layer = get_channel_layer()
        while True:
            try:
                async with contextlib.AsyncExitStack() as subscription:
                    channel = await layer.new_channel()
                    subscription.push_async_callback(layer.group_discard, self._name, channel)
                    await layer.group_add(self._name, channel)
                    while True:
                        for hear in self._hearers:  # the first time, for what happened while we subscribed
                            hear()
                        await layer.receive(channel)
            except (RedisError, OSError):
                if self._relay.cancelling():
                    return
                await asyncio.sleep(1)


_topics_by_loop: dict[asyncio.AbstractEventLoop, dict[str, _Topic]] = {}


def _topic(name: str) -> _Topic:
    topics = _topics_by_loop.setdefault(asyncio.get_running_loop(), {})
    if name not in topics:
        topics[name] = _Topic(name, topics)
    return topics[name]


@contextlib.contextmanager
def calling(hear: Callable[[], object], *topics: str) -> Iterator[None]:
    """Use this on a loop. It calls `hear` at once, and on each hint."""
    ours = functools.partial(hear)  # another block may have the same function
    subscribed = [_topic(name) for name in set(topics)]
    for topic in subscribed:
        topic.add(ours)
    try:
        yield
    finally:
        for topic in subscribed:
            topic.discard(ours)


@contextlib.asynccontextmanager
async def listen(*topics: str) -> AsyncIterator[Listener]:
    listener = Listener()
    with calling(listener.heard.set, *topics):
        yield listener


@contextlib.contextmanager
def hearing(topic: str) -> Iterator[threading.Event]:
    """For a thread. Clear the event before each look."""
    heard, subscription = threading.Event(), contextlib.ExitStack()
    hint_thread.loop.call_soon_threadsafe(subscription.enter_context, calling(heard.set, topic))
    try:
        yield heard
    finally:
        hint_thread.loop.call_soon_threadsafe(subscription.close)


def wait_until(topic: str, check: Callable[[], object], seconds: float) -> None:
    """For a view that holds its answer back. It keeps no connection to Postgres while it waits."""
    deadline = time.monotonic() + seconds
    if not seconds:
        check()
        return
    with hearing(topic) as heard:
        heard.wait(min(seconds, POLL_SECONDS))  # it is set as soon as it listens
        heard.clear()
        while not check() and (left := deadline - time.monotonic()) > 0:
            connection.close()
            heard.wait(min(left, POLL_SECONDS))
            heard.clear()
