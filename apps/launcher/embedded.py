"""Sandgate's own Postgres and Redis. They listen only on private sockets in the data folder."""

import os
import pwd
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.core.management import CommandError

from apps.core import disk, programs
from apps.launcher.children import Child, as_user

START_SECONDS = 90
SET_UP = "Run `make setup`, or install it with your package manager"
POSTGRES_SETTINGS = (
    "listen_addresses=",
    "max_connections=200",
    "shared_buffers=128MB",
    "jit=off",
    "log_checkpoints=off",
    "log_min_error_statement=panic",  # a failed statement would be logged with its values
    "log_error_verbosity=terse",
)
PLAIN_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C"}


def store_children() -> Iterator[Child]:
    """Yield a child for each of Postgres and Redis that has no external server configured."""
    if not settings.EXTERNAL_DATABASE_URL:
        yield postgres_child()
    if not settings.EXTERNAL_REDIS_URL:
        yield redis_child()


def postgres_child() -> Child:
    data = settings.DATA
    user = _postgres_user()
    binaries = postgres_binaries()
    _make_private(data.postgres_sockets, user)
    if not (data.postgres / "PG_VERSION").exists():
        _create_cluster(binaries, user)
    command = [str(binaries / "postgres"), "-D", str(data.postgres), "-k", f'"{data.postgres_sockets}"']
    # By default the write-ahead log grows to 1 GB, which is more than the disk's reserve.
    wal = (f"max_wal_size={disk.room().most_wal_bytes >> 20}MB", "min_wal_size=32MB", "checkpoint_warning=0")
    for setting in (*POSTGRES_SETTINGS, *wal):
        command += ["-c", setting]
    fast_shutdown = signal.SIGINT
    return Child(
        "postgres", command, user, stop_signal=fast_shutdown, orphan_signal=fast_shutdown, environment=PLAIN_ENVIRONMENT
    )


def redis_child() -> Child:
    program = programs.redis()
    if program is None:
        raise CommandError(f"Redis is not installed. {SET_UP}, or set REDIS_URL.")
    socket = settings.DATA.redis_socket
    options = {
        "port": "0",
        "unixsocket": str(socket),
        "unixsocketperm": "700",
        "dir": str(socket.parent),
        "save": "",
        "appendonly": "no",
    }
    command = [program]
    for name, value in options.items():
        command += [f"--{name}", value]
    return Child("redis", command, environment=PLAIN_ENVIRONMENT)


def postgres_binaries() -> Path:
    """Return the folder of the Postgres to run. A cluster opens only with the major version that made it."""
    installed = programs.postgres_folders()
    marker = settings.DATA.postgres / "PG_VERSION"
    if marker.exists():
        version = int(marker.read_text())
        if version not in installed:
            raise CommandError(f"The data folder was made by Postgres {version}. Install that major version.")
        return installed[version]
    if max(installed, default=0) < programs.OLDEST_POSTGRES:
        raise CommandError(
            f"Postgres {programs.OLDEST_POSTGRES} or later is not installed. {SET_UP}, or set DATABASE_URL."
        )
    return installed[max(installed)]


def closed_parent_problem() -> str | None:
    parent = settings.DATA.closed_parent() if os.geteuid() == 0 else None
    if parent is None:
        return None
    return (
        f"Under root, Postgres and sandboxes run as other users, who can't pass through {parent}. "
        f"Run `chmod o+x {parent}`, or set SANDGATE_DATA_DIR to a folder outside it."
    )


def _postgres_user() -> pwd.struct_passwd | None:
    """Return the user to run Postgres as, since it refuses to run as root. None stands for our own."""
    if os.geteuid() != 0:
        return None
    if settings.DATA.postgres.exists():
        return pwd.getpwuid(settings.DATA.postgres.stat().st_uid)
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _make_private(folder: Path, user: pwd.struct_passwd | None) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    if user:
        os.chown(folder, user.pw_uid, user.pw_gid)


def _create_cluster(binaries: Path, user: pwd.struct_passwd | None) -> None:
    """Make the cluster under another name, so that an interrupted first start leaves no half-made one."""
    draft = settings.DATA.postgres.with_name("postgres.new")
    shutil.rmtree(draft, ignore_errors=True)
    _make_private(draft, user)
    # Only the server's user can reach the socket, so it needs no password.
    options = ["--username=sandgate", "--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--no-locale"]
    result = subprocess.run(
        [binaries / "initdb", "-D", draft, *options],
        capture_output=True,
        text=True,
        check=False,
        cwd="/",
        env=PLAIN_ENVIRONMENT,
        **as_user(user),
    )
    if result.returncode:
        raise CommandError(f"Postgres could not make its data folder:\n{result.stderr}")
    draft.rename(settings.DATA.postgres)
