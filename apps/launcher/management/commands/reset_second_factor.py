from typing import Any

from django.core.management import CommandParser

from apps.accounts.second_factor import reset_second_factor
from apps.audit.log import SYSTEM
from apps.launcher.base_command import ServiceCommand


class Command(ServiceCommand):
    help = "Removes the second factor of a person who has lost it and their recovery codes."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")

    def handle(self, *, name: str, **_: Any) -> None:
        reset_second_factor(user=self.user_named(name), actor=SYSTEM)
        self.stdout.write(f"{name} can sign in without a second factor, and set up a new one.")
