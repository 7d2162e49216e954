from typing import Any

from django.core.management import CommandParser

from apps.launcher.base_command import PlainCommand
from apps.launcher.stack import Stack


class Command(PlainCommand):
    help = "Runs Sandgate in the foreground: Postgres, Redis, the web server, a worker and the sweeps."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")

    def handle(self, *, host: str, port: int, **_: Any) -> None:
        Stack(host, port, self.say).run()
