from typing import Any

from django.core.management.base import CommandParser

from apps.audit.log import SYSTEM
from apps.launcher.base_command import ServiceCommand
from apps.operations.stops import lift, throw_switch
from apps.runs.models import Halt


class Command(ServiceCommand):
    help = "Stops every run of every project, and refuses new ones until that is lifted."

    def add_arguments(self, parser: CommandParser) -> None:
        choice = parser.add_mutually_exclusive_group(required=True)
        choice.add_argument("--reason")
        choice.add_argument("--lift", action="store_true", dest="lifts")

    def handle(self, *, reason: str | None, lifts: bool, **_: Any) -> None:
        if lifts:
            lift(list(Halt.objects.all()), SYSTEM)
            self.stdout.write("New runs can start. Those that were stopped stay stopped.")
        else:
            stopped = throw_switch(actor=SYSTEM, reason=reason or "")
            self.stdout.write(f"Runs that are stopping: {len(stopped)}. The Operations page shows each one's checks.")
