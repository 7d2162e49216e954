"""Hints wake another process at once, where it would otherwise notice a change at its next poll.

A hint carries no data: it names a reason to look at Postgres again. Redis can lose one, so every listener also polls.
"""

import asyncio
import contextlib
import contextvars
import functools
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from enum import StrEnum
from typing import NewType

from channels.layers import get_channel_layer
from django.db import connection, transaction
from redis import RedisError

from apps.core.loops import LoopThread

logger = logging.getLogger(__name__)
hint_thread = LoopThread("hints")
LINGER_SECONDS = 2
POLL_SECONDS = 1

Topic = NewType("Topic", str)  # one kind of hint about one run, project, user or worker
Callback = Callable[[], object]


class Hint(StrEnum):
    # About a run
    NEW_EVENTS = "events"  # for its pages and streams
    CALL_SENT = "call-sent"  # for the task that runs a client program's calls
    CALL_SETTLED = "call-settled"  # for a client program that waits for a call
    # About a project: a run's state, a request, a grant, an alert or the policy has changed
    PROJECT_CHANGED = "changed"  # for live lists, and for connections that the proxy holds
    # About a user
    ACCESS_CHANGED = "access"  # for their open pages and streams, which check their access again
    # About a worker
    RUN_INTERRUPTED = "interrupted"  # one of its runs was cancelled, stopped, paused, resumed, moved or deleted
    EXAMINATION_CHANGED = "examination"  # a request's rehearsal or auto-review is due, or is no longer wanted
    CENSUS_ASKED = "census"  # someone waits to hear which runs are live there

    def about(self, subject_id: str) -> Topic:
        return Topic(f"{subject_id}.{self}")


def send_hint(hint: Hint, subject_id: str) -> None:
    """Send the hint once the current transaction commits. Without an id, as for a run with no worker, nothing goes."""
    if subject_id:
        transaction.on_commit(lambda: hint_thread.submit(_publish(hint.about(subject_id))))


async def _publish(topic: Topic) -> None:
    try:
        await get_channel_layer().group_send(topic, {"type": "hint"})
    except (RedisError, OSError):
        logger.warning("Redis did not take a hint for %s", topic)


class Listener:
    """Folds hints into one flag, so that a slow reader builds up no queue."""

    def __init__(self) -> None:
        self.heard = asyncio.Event()

    async def wait(self, seconds: float) -> bool:
        """Return whether a hint came in time."""
        try:
            async with asyncio.timeout(seconds):
                await self.heard.wait()
        except TimeoutError:
            return False
        self.heard.clear()
        return True


@contextlib.contextmanager
def calling(callback: Callback, *topics: Topic) -> Iterator[None]:
    """Call `callback` at once, and on each hint until the block ends. Use this on an event loop."""
    own_callback = functools.partial(callback)  # a distinct object, since another block may have the same function
    subscriptions = [_subscription_to(topic) for topic in set(topics)]
    for subscription in subscriptions:
        subscription.add(own_callback)
    try:
        yield
    finally:
        for subscription in subscriptions:
            subscription.discard(own_callback)


@contextlib.asynccontextmanager
async def listen(*topics: Topic) -> AsyncIterator[Listener]:
    listener = Listener()
    with calling(listener.heard.set, *topics):
        yield listener


@contextlib.contextmanager
def listen_from_thread(*topics: Topic, heard: threading.Event | None = None) -> Iterator[threading.Event]:
    """Give an event that each hint sets. Clear it before each look at Postgres."""
    heard = heard or threading.Event()
    subscribed = contextlib.ExitStack()
    hint_thread.loop.call_soon_threadsafe(subscribed.enter_context, calling(heard.set, *topics))
    try:
        yield heard
    finally:
        hint_thread.loop.call_soon_threadsafe(subscribed.close)


def wait_until(topic: Topic, check: Callback, seconds: float) -> None:
    """Wait up to `seconds` for `check` to pass, and hold no connection to Postgres meanwhile."""
    deadline = time.monotonic() + seconds
    if not seconds:
        check()
        return
    with listen_from_thread(topic) as heard:
        heard.wait(min(seconds, POLL_SECONDS))  # the event is set as soon as the subscription begins
        heard.clear()
        while not check() and (left := deadline - time.monotonic()) > 0:
            connection.close()
            heard.wait(min(left, POLL_SECONDS))
            heard.clear()


class _Subscription:
    """One Redis subscription for all who listen to a topic on one event loop.

    It lingers after the last listener has left, since a program's next request often wants the same topic.
    """

    def __init__(self, topic: Topic, registry: dict[Topic, "_Subscription"]) -> None:
        self._topic = topic
        self._registry = registry
        self._callbacks: set[Callback] = set()
        self._ending: asyncio.TimerHandle | None = None
        self._task = asyncio.create_task(self._stay_subscribed(), context=contextvars.Context())

    def add(self, callback: Callback) -> None:
        self._callbacks.add(callback)
        if self._ending:
            self._ending.cancel()
        callback()  # for what happened until now

    def discard(self, callback: Callback) -> None:
        self._callbacks.discard(callback)
        if not self._callbacks:
            self._ending = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._end)

    def _end(self) -> None:
        del self._registry[self._topic]
        self._task.cancel()

    async def _stay_subscribed(self) -> None:
        while True:
            try:
                await self._pass_on_hints()
            except (RedisError, OSError):
                if self._task.cancelling():
                    return
                await asyncio.sleep(1)

    async def _pass_on_hints(self) -> None:
        layer = get_channel_layer()
        channel = await layer.new_channel()
        try:
            await layer.group_add(self._topic, channel)
            while True:
                for callback in self._callbacks:  # the first time, for what happened while we subscribed
                    callback()
                await layer.receive(channel)
        finally:
            await layer.group_discard(self._topic, channel)


_subscriptions_by_loop: dict[asyncio.AbstractEventLoop, dict[Topic, _Subscription]] = {}


def _subscription_to(topic: Topic) -> _Subscription:
    registry = _subscriptions_by_loop.setdefault(asyncio.get_running_loop(), {})
    if topic not in registry:
        registry[topic] = _Subscription(topic, registry)
    return registry[topic]
