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
from apps.launcher.database_check import database_problem


@contextlib.contextmanager
def temporary_stores() -> Iterator[None]:
    """Run the embedded stores during the block. If the block fails, remove a cluster that was made for it."""
    if problem := embedded.closed_parent_problem():
        raise CommandError(problem)
    remove_cluster = not settings.DATA.postgres.exists()
    children = []
    try:
        for child in embedded.store_children():
            children.append(child)
            child.start()
        _wait_for_database(children)
        yield
        remove_cluster = False
    finally:
        connection.close()
        connection.close_pool()  # type: ignore[attr-defined]
        stop_together(children)
        if remove_cluster:
            shutil.rmtree(settings.DATA.postgres, ignore_errors=True)


def _wait_for_database(children: list[Child]) -> None:
    deadline = time.monotonic() + embedded.START_SECONDS
    while problem := database_problem():
        for child in children:
            if not child.is_running:
                raise CommandError(f"{child.name} ended while starting:\n{child.log_tail()}")
        if settings.EXTERNAL_DATABASE_URL or time.monotonic() > deadline:
            raise CommandError(f"The database doesn't answer: {problem}")
        time.sleep(0.05)
