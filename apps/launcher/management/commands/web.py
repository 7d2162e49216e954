import os
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.db import connection

from apps.launcher import schema, web_startup
from apps.launcher.base_command import PlainCommand
from apps.launcher.database_check import database_problem
from apps.launcher.waiting import wait_for


class Command(PlainCommand):
    help = "Migrates the database, and serves the pages, the APIs and the workers' keys."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")

    def handle(self, *, host: str, port: int, **_: Any) -> None:
        if not (settings.EXTERNAL_DATABASE_URL and settings.EXTERNAL_REDIS_URL):
            raise CommandError("Set DATABASE_URL and REDIS_URL, or run `sandgate up`, which has servers of its own.")
        with web_startup.lock_data_folder() as lock:
            listener = web_startup.listen(host, port)
            wait_for("Postgres", database_problem)
            schema.migrate()
            self.say(f"Sandgate is running at {settings.PUBLIC_URL}")
            self.say(web_startup.sign_in_advice())
            connection.close()
            connection.close_pool()  # type: ignore[attr-defined]
            for descriptor in (lock, listener.fileno()):
                os.set_inheritable(descriptor, True)
            # The server starts as a new program, because its allowed hosts and origins follow the address, which the
            # settings of this one did not yet know.
            command = web_startup.web_command(listener)
            os.execve(command[0], command, web_startup.process_environment())
