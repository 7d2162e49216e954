from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from apps.accounts.members import DEFAULT_PROJECT
from apps.audit.log import SYSTEM
from apps.launcher.base_command import ServiceCommand
from apps.proving import reports


class Command(ServiceCommand):
    help = "Runs five checks on a backend with made-up data, and keeps the report. It exits 0 only if all pass."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", help="such as bubblewrap, docker, microvm, executor or e2b")
        parser.add_argument("--project", default=DEFAULT_PROJECT, help="whose settings for it to use")

    def handle(self, *, name: str, project: str, **_: Any) -> None:
        report = reports.open_report(self.project_named(project).id, name, SYSTEM)
        self.say(f"Checking {name}. This can take some minutes.")
        reports.run_checks(report.id)
        report.refresh_from_db()
        for check in report.checks:
            self._print_check(check)
        if report.start_ms is not None:
            self.say(f"{report.isolation}. The first command's result came after {report.start_ms:,} ms.")
        if not report.has_passed:
            raise CommandError(f"{name} passed {report.passed} of {len(report.checks)} checks.")

    def _print_check(self, check: dict[str, Any]) -> None:
        self.say(f"{check['outcome'].upper():<14}{check['title']}")
        details = [f"Not so: {finding['claim']}" for finding in check["findings"] if not finding["holds"]]
        if check["problem"]:
            details.append(check["problem"])
        for line in details:
            self.say(f"{'':<14}{line}")
