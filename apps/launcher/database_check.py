"""Whether a process can use the database: now, after waiting, or not until someone changes a setting."""

import contextlib
import re
from typing import Any

import psycopg
from django.core.management import CommandError
from django.db import connection

from apps.core.postgres import answer_limit

CONNECT_SECONDS = 5
SHARED_SESSIONS = (
    "its pooler shares a Postgres session between clients, as PgBouncer does in transaction mode and statement mode, "
    "and Sandgate's settings, locks and prepared statements need a session of their own"
)
SHARED_SESSIONS_FIX = "Set pool_mode = session for this database, or point DATABASE_URL at Postgres itself."
# An error at login has no code, so these are the words of PgBouncer, Postgres and libpq. Any other error may pass.
LOGIN_FIXES = {
    r"unsupported startup parameter": (
        "PgBouncer refuses a parameter of DATABASE_URL or PGOPTIONS, such as `options`. Remove it, and give the "
        "setting to the user instead: ALTER ROLE name SET setting = value."
    ),
    r'authentication failed|no password supplied|no such user|role ".*" does not exist': (
        "Check the user and the password in DATABASE_URL. Behind PgBouncer, they must also be in its auth_file."
    ),
    r'no such database|database ".*" does not exist': (
        "Check the database's name in DATABASE_URL, or create the database. Behind PgBouncer, it must also be listed "
        "under [databases]."
    ),
}


class UnusableDatabase(CommandError):
    """A problem that waiting won't end."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"Sandgate can't use the database in DATABASE_URL: {cause}\nFix: {fix}")
        self.cause = cause
        self.fix = fix


def database_problem(*, pooler_connections: int = 2) -> str | None:
    """Return why Postgres can't be reached just now, or None. Raise UnusableDatabase if waiting won't help.

    A pooler must have `pooler_connections` free. It takes two to find out its mode.
    """
    try:
        with contextlib.ExitStack() as stack:
            first = stack.enter_context(_connect())
            if _is_pooled(first):
                others = [stack.enter_context(_connect()) for _ in range(pooler_connections - 1)]
                _require_own_sessions([first, *others])
    except psycopg.OperationalError as error:
        cause = str(error).splitlines()[0]
        _require_valid_login(str(error))
        return cause
    return None


def is_behind_pooler() -> bool:
    with _connect() as database:
        return _is_pooled(database)


def _connect() -> psycopg.Connection[Any]:
    """Connect outside Django's pool, which would wait for its whole timeout, and hide the cause.

    This sets and prepares nothing, because in the wrong mode that would stay behind in other clients' sessions.
    """
    options = connection.get_connection_params()
    options["connect_timeout"] = CONNECT_SECONDS
    options["prepare_threshold"] = None
    return psycopg.connect(**options, autocommit=True)


def _server_process(database: psycopg.Connection[Any]) -> int:
    with answer_limit(database):
        [(process_id,)] = database.execute("SELECT pg_backend_pid()").fetchall()
    return process_id


def _is_pooled(database: psycopg.Connection[Any]) -> bool:
    """A pooler makes up the process id that it gives a client at login."""
    return _server_process(database) != database.info.backend_pid


def _require_own_sessions(databases: list[psycopg.Connection[Any]]) -> None:
    """Refuse a pooler that doesn't keep one server process for each client. Only its admins may ask for its mode.

    In the wrong mode, PgBouncer gives the next client the process that was used last. With server_round_robin, it
    gives the same client another process.
    """
    taken = set()
    for database in databases:
        process_id = _server_process(database)
        if process_id in taken or process_id != _server_process(database):
            raise UnusableDatabase(SHARED_SESSIONS, SHARED_SESSIONS_FIX)
        taken.add(process_id)


def _require_valid_login(error_text: str) -> None:
    # A host with several addresses gives a line for each.
    for line in error_text.splitlines():
        for words, fix in LOGIN_FIXES.items():
            if re.search(words, line):
                raise UnusableDatabase(line, fix) from None
