"""Finding out why requests fail when the disk is full or Postgres can't write."""

import errno
import threading

import psycopg
from django.db import InterfaceError, InternalError, OperationalError, connection

from apps.core import disk
from apps.core.errors import Unavailable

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
}

_probes = threading.Semaphore(4)  # anyone can ask for /readyz, and Postgres has few connections


class Outage(Unavailable):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def disk_problem() -> str | None:
    """Return a key of MESSAGES, or None."""
    room = disk.room()
    if room.is_full:
        return "disk_full"
    return "disk_low" if room.is_low else None


def database_problem() -> str | None:
    """Return a key of MESSAGES, or None. This has a connection of its own, since the pool would wait for long."""
    options = {**connection.get_connection_params(), "connect_timeout": 3}
    try:
        with _probes, psycopg.connect(**options) as database:
            if database.execute("SHOW transaction_read_only").fetchone() == ("on",):
                return "database_read_only"
            database.execute(WRITE_PROBE, prepare=False)
    except (psycopg.errors.DiskFull, psycopg.errors.InternalError_):  # the second, if no inode is left for its file
        return "database_full"
    except psycopg.OperationalError:
        return "database_down"
    return None


def is_out_of_space(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return isinstance(error.__cause__, psycopg.errors.DiskFull)


def outage_behind(error: BaseException | None) -> Outage | None:
    """Return the outage that explains an unexpected error, if there is one."""
    while error and not (isinstance(error, DATABASE_FAILURES) or is_out_of_space(error)):
        error = error.__cause__
    if error is None:
        return None
    database = database_problem()
    if not database and is_out_of_space(error) and not isinstance(error, OSError):
        database = "database_full"
    is_disk_full = disk.room().is_full or isinstance(error, OSError)
    codes = ["disk_full"] if is_disk_full else []
    if database:
        codes.append(database)
    if not codes:
        return None
    stopping = STOP_ALL_WORKS if database == "database_down" else STOP_WORKS
    return Outage(codes[0], " ".join([*(MESSAGES[code] for code in codes), RECOVERS, stopping]))
