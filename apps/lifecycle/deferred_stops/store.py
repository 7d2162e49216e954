"""Stops that Postgres could not take, kept until it can.

Each is kept twice. Redis brings it to every worker, and a file in the data folder carries it over a restart. That file
is made at full size in advance and then overwritten in place, so that a full disk can't refuse a stop.
"""

import contextlib
import fcntl
import functools
import os
from collections.abc import Iterator

import redis
from django.conf import settings
from pydantic import BaseModel, Field, ValidationError

from apps.audit.log import Actor
from apps.audit.models import INSTALLATION_KEY
from apps.core.ids import new_id
from apps.sealing.values import seal, unseal

FILE_BYTES = 256 * 1024
STOPS = "deferred-stops"
REPORT_SECONDS = 7 * 86400


class Author(BaseModel):
    """Who asked for a stop, and why. It serves as the stop's `Actor`."""

    id: str
    username: str
    reason: str


class DeferredStop(BaseModel):
    id: str = Field(default_factory=lambda: new_id("stop"))
    run_ids: list[str] = []
    project_ids: list[str] | None = []  # None for all projects
    is_switch: bool = False  # it also refuses new runs
    sealed_author: str = ""

    def covers(self, run_id: str, project_id: str) -> bool:
        return run_id in self.run_ids or self.project_ids is None or project_id in self.project_ids

    def sign(self, actor: Actor, reason: str) -> None:
        """Record who asked for the stop and why. The reason may quote a run, so it is sealed."""
        author = Author(id=actor.id, username=actor.username, reason=reason).model_dump_json()
        self.sealed_author = seal(author.encode(), key_id=INSTALLATION_KEY, place=f"{STOPS}/{self.id}").hex()

    @property
    def author(self) -> Author:
        sealed = bytes.fromhex(self.sealed_author)
        return Author.model_validate_json(unseal(sealed, key_id=INSTALLATION_KEY, place=f"{STOPS}/{self.id}"))


class Report(BaseModel):
    """What one worker did for a stop."""

    ended: list[str] = []  # the runs that it had at work, and of which it then found no process
    unconfirmed: list[str] = []


@functools.cache
def client() -> redis.Redis:
    return redis.Redis.from_url(settings.REDIS_URL, socket_timeout=3, socket_connect_timeout=3)


def channel() -> str:
    """Unlike keys, channels are shared by all the databases of a Redis server."""
    return f"{STOPS}:{client().get_connection_kwargs().get('db', 0)}"


def add_to_file(stop: DeferredStop) -> None:
    with _locked_file() as fd:
        _write(fd, [*_read(fd), stop])


def in_file() -> list[DeferredStop]:
    with _locked_file() as fd:
        return _read(fd)


def publish(stop: DeferredStop) -> int:
    """Return how many workers heard of it."""
    client().hset(STOPS, stop.id, stop.model_dump_json())
    return client().publish(channel(), "")


def in_redis() -> list[DeferredStop]:
    return [DeferredStop.model_validate_json(each) for each in client().hvals(STOPS)]


def remove(stop: DeferredStop) -> None:
    with _locked_file() as fd:
        _write(fd, [each for each in _read(fd) if each.id != stop.id])
    with contextlib.suppress(redis.RedisError):  # if Redis keeps the stop, the sweep comes to it again
        client().hdel(STOPS, stop.id)
        client().delete(f"{STOPS}:{stop.id}")
        client().publish(channel(), "")


def report(stop: DeferredStop, host_id: str, done: Report) -> None:
    client().hset(f"{STOPS}:{stop.id}", host_id, done.model_dump_json())
    client().expire(f"{STOPS}:{stop.id}", REPORT_SECONDS)


def reports_on(stop: DeferredStop) -> list[Report]:
    with contextlib.suppress(redis.RedisError):
        return [Report.model_validate_json(each) for each in client().hvals(f"{STOPS}:{stop.id}")]
    return []


@contextlib.contextmanager
def _locked_file() -> Iterator[int]:
    fd = os.open(settings.DATA.state / STOPS, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        if (size := os.fstat(fd).st_size) < FILE_BYTES:
            with contextlib.suppress(OSError):  # the next look tries again
                os.pwrite(fd, bytes(FILE_BYTES - size), size)
        yield fd
    finally:
        os.close(fd)


def _read(fd: int) -> list[DeferredStop]:
    """The file has a line of JSON for each stop, and then a zero byte."""
    if os.pread(fd, 1, 0) != b"{":
        return []
    stops = []
    for line in os.pread(fd, os.fstat(fd).st_size, 0).partition(b"\0")[0].splitlines():
        with contextlib.suppress(ValidationError):  # a power cut tore the line, and the others still count
            stops.append(DeferredStop.model_validate_json(line))
    return stops


def _write(fd: int, stops: list[DeferredStop]) -> None:
    lines = b"".join(stop.model_dump_json().encode() + b"\n" for stop in stops)
    with open(fd, "r+b", closefd=False) as file:
        file.write(lines.ljust(max(os.fstat(fd).st_size, len(lines) + 1), b"\0"))
    os.fsync(fd)
