from typing import Any

from django.core.management import BaseCommand, CommandParser

from apps.launcher.stack import Stack


class Command(BaseCommand):
    help = "Runs Sandgate in the foreground: Postgres, Redis, the web server, a worker and the sweeps."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")

    def handle(self, *, host: str, port: int, **_: Any) -> None:
        Stack(host, port, self._say).run()

    def _say(self, line: str) -> None:
        self.stdout.write(line)
        self.stdout.flush()
