"""A real PgBouncer on loopback, in front of an installation's Postgres. What isn't named here keeps its default."""

import os
import socket
import subprocess

from apps.core import programs
from tests.support.installation import eventually, scratch_folder

PASSWORD = "the-poolers-password"


class PgBouncer:
    def __init__(self, installation, database, **settings):
        self._sockets = (installation.data / "sockets/postgres").resolve()
        self._database = database
        self._settings = settings
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgres://sandgate:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def __enter__(self):
        folder = scratch_folder()
        (folder / "users").write_text(f'"sandgate" "{PASSWORD}"\n')
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "md5",
            "auth_file": folder / "users",
            **self._settings,
        }
        lines = ["[databases]", f"{self._database} = host={self._sockets}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (folder / "pgbouncer.ini").write_text("\n".join(lines))

        command = [programs.pgbouncer(), folder / "pgbouncer.ini"]
        if os.geteuid() == 0:  # it refuses root, and only Postgres's own user can reach the socket
            command += ["--user", self._sockets.owner()]
        log = folder / "log"
        with log.open("w") as output:
            self._process = subprocess.Popen(command, stderr=output)
        eventually(lambda: "process up" in log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, log.read_text()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
