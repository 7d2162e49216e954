from typing import Any

from django.core.management import BaseCommand, CommandError

from apps.launcher.checks import all_checks
from sandgate_sandbox import cgroups


class Command(BaseCommand):
    help = "Tries the services and a real sandbox, and names the fix for each failure."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        cgroups.delegate()  # as `up` does, so that the limits that it finds are those that `up` would get
        failed = []
        for check in all_checks():
            self.stdout.write(str(check))
            if not check.passed:
                failed.append(check.name)
        if failed:
            raise CommandError(f"These need fixing: {', '.join(failed)}.")
