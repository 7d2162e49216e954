"""Postgres and Redis for a command that works while Sandgate isn't running."""

import contextlib
import shutil
import time
from collections.abc import Iterator

from django.conf import settings
from django.core.management import CommandError
from django.db import connection

from apps.launcher import embedded
from apps.launcher.children import Child, stop_together


@contextlib.contextmanager
def borrowed_stores() -> Iterator[None]:
    """Starts those that are embedded. If the block fails, a cluster that was made for it is removed."""
    if problem := embedded.closed_parent_problem():
        raise CommandError(problem)
    is_unwanted, children = not settings.DATA.postgres.exists(), []
    try:
        for child in embedded.store_children():
            children.append(child)
            child.start()
        _wait(children)
        yield
        is_unwanted = False
    finally:
        connection.close()
        connection.close_pool()  # type: ignore[attr-defined]
        stop_together(children)
        if is_unwanted:
            shutil.rmtree(settings.DATA.postgres, ignore_errors=True)


def _wait(children: list[Child]) -> None:
    deadline = time.monotonic() + embedded.START_SECONDS
    while problem := embedded.database_problem():
        if ended := next((child for child in children if not child.is_running), None):
            raise CommandError(f"{ended.name} ended while starting:\n{ended.last_words()}")
        if settings.EXTERNAL_DATABASE_URL or time.monotonic() > deadline:
            raise CommandError(f"The database doesn't answer: {problem}")
        time.sleep(0.05)
