from typing import Any

from django.core.management import CommandParser

from apps.accounts.links import issue_link
from apps.launcher.base_command import ServiceCommand


class Command(ServiceCommand):
    help = "Prints a one-time link that sets a person's password and signs them in."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")

    def handle(self, *, name: str, **_: Any) -> None:
        self.stdout.write(issue_link(user=self.user_named(name), issuer=None))
