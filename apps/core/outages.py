"""Finding out why requests fail when the disk is full or Postgres can't write."""

import errno
import threading

import psycopg
from django.db import InterfaceError, InternalError, OperationalError, connection

from apps.core import disk
from apps.core.errors import Unavailable
from apps.core.postgres import POOLER_FULL, PoolerFull, SessionConnection

# Django reports a read-only Postgres as an InternalError.
DATABASE_FAILURES = (OperationalError, InterfaceError, InternalError)
# These rows outgrow the memory that they are given, so Postgres has to write them to its disk.
WRITE_PROBE = "SET LOCAL work_mem = '64kB'; SELECT count(*) FROM generate_series(1, 20000)"
RECOVERS = "Sandgate goes on by itself once that is mended."
STOP_WORKS = "Stop still works."
STOP_ALL_WORKS = "To stop every run meanwhile, run 'sandgate stop_all' on the server."
MESSAGES = {
    "disk_low": "The server's disk is nearly full. Runs that write much are paused, and large files are refused.",
    "disk_full": "The server's disk is full.",
    "database_full": "Postgres can't write, because its disk is full.",
    "database_read_only": "Postgres can't write, because it is read-only.",
    "database_down": "Postgres doesn't answer.",
    "database_pooler_full": POOLER_FULL,
}
UNREACHABLE = ("database_down", "database_pooler_full")

_probes = threading.Semaphore(4)  # anyone can ask for /readyz, and Postgres has few connections


class Outage(Unavailable):
    """An error whose code is a key of MESSAGES."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def disk_problem() -> str | None:
    """Return the key in MESSAGES of what is wrong with the disk, or None."""
    room = disk.room()
    if room.is_full:
        return "disk_full"
    return "disk_low" if room.is_low else None


def database_problem() -> str | None:
    """Return the key in MESSAGES of what is wrong with Postgres, or None.

    This makes a connection of its own, because the pool would wait for its whole timeout.
    """
    options = {**connection.get_connection_params(), "connect_timeout": 3}
    try:
        with _probes, SessionConnection.connect(**options) as database:
            if database.execute("SHOW transaction_read_only").fetchone() == ("on",):
                return "database_read_only"
            database.execute(WRITE_PROBE, prepare=False)
    except (psycopg.errors.DiskFull, psycopg.errors.InternalError_):  # the second, if no inode is left for its file
        return "database_full"
    except PoolerFull:
        return "database_pooler_full"
    except psycopg.OperationalError:
        return "database_down"
    return None


def is_out_of_space(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return isinstance(error.__cause__, psycopg.errors.DiskFull)


def outage_behind(error: BaseException | None) -> Outage | None:
    """Return the outage that explains an unexpected error, if there is one."""
    failure = _storage_failure_behind(error)
    if failure is None:
        return None
    is_file_error = isinstance(failure, OSError)
    database = database_problem()
    if not database and is_out_of_space(failure) and not is_file_error:
        database = "database_full"
    codes = []
    if disk.room().is_full or is_file_error:
        codes.append("disk_full")
    if database:
        codes.append(database)
    if not codes:
        return None
    problems = " ".join(MESSAGES[code] for code in codes)
    how_to_stop = STOP_ALL_WORKS if database in UNREACHABLE else STOP_WORKS
    return Outage(codes[0], f"{problems} {RECOVERS} {how_to_stop}")


def _storage_failure_behind(error: BaseException | None) -> BaseException | None:
    """Return the first error in the chain of causes that is a failure of Postgres or a full disk."""
    while error:
        if isinstance(error, DATABASE_FAILURES) or is_out_of_space(error):
            break
        error = error.__cause__
    return error
