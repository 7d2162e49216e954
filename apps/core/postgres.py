"""Connections to Postgres that carry Sandgate's session settings, also through a pooler such as PgBouncer."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any, Self

import psycopg
from django.conf import settings

ANSWER_SECONDS = 5
POOL_SIZE = 20
POOLER_CONNECTIONS = POOL_SIZE + 5  # for one process. Its probes of Postgres and its lock on checks aren't pooled
POOLER_FULL = (
    "Postgres's pooler takes a connection but passes no query on, so its pool is full or it can't reach Postgres. "
    f"PgBouncer's default_pool_size must be {POOLER_CONNECTIONS} for each Sandgate process, "
    f"which is {3 * POOLER_CONNECTIONS} for `sandgate up`."
)
# A setting whose source is the client came from `?options=` in DATABASE_URL, which overrides ours.
APPLY_SETTING = "SELECT set_config(name, %s, false) FROM pg_settings WHERE name = %s AND source <> 'client'"


class PoolerFull(psycopg.OperationalError):
    def __init__(self, message: str = POOLER_FULL) -> None:
        super().__init__(message)


class SessionConnection(psycopg.Connection[Any]):
    """A connection that applies its settings with statements, because PgBouncer refuses them as start-up parameters."""

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        connection = super().connect(conninfo, **options)
        try:
            with answer_limit(connection):
                for name, value in settings.POSTGRES_SESSION_SETTINGS.items():
                    connection.execute(APPLY_SETTING, [value, name], prepare=False)
                connection.commit()
        except BaseException:
            connection.close()
            raise
        return connection


@contextlib.contextmanager
def answer_limit(connection: psycopg.Connection[Any]) -> Iterator[None]:
    """Raise PoolerFull unless the block, which holds a connection's first queries, ends in time.

    A full PgBouncer lets a client log in, and then holds its first query for two minutes. No timeout of libpq or of
    Postgres covers that wait.
    """
    has_expired = threading.Event()
    with socket.socket(fileno=os.dup(connection.fileno())) as wire:

        def cut_off() -> None:
            has_expired.set()
            with contextlib.suppress(OSError):
                wire.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(ANSWER_SECONDS, cut_off)
        timer.start()
        try:
            yield
        except psycopg.OperationalError:
            if not has_expired.is_set():
                raise
        finally:
            timer.cancel()
            timer.join()
    if has_expired.is_set():
        raise PoolerFull
