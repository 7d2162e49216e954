from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from apps.audit import tree
from apps.audit.verification import verify
from apps.core.text_files import text_of
from apps.launcher.base_command import ServiceCommand, require_keys_folder


class Command(ServiceCommand):
    help = "Checks every entry of the audit log. Exits with 1, and names the first bad entry, if it doesn't verify."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--checkpoint", type=Path, action="append", default=[], metavar="FILE", help="one that you kept elsewhere"
        )

    def handle(self, *, checkpoint: list[Path], **_: Any) -> None:
        require_keys_folder()
        try:
            report = verify([text_of(path.read_bytes()) for path in checkpoint])
        except OSError as error:
            raise CommandError(str(error)) from error
        if report.problem:
            self.say(f"The audit log does not verify. {report.problem}")
            raise SystemExit(1)
        self.say(f"The audit log verifies: {report.entries:,} entries, signed by {tree.signer().verifier}")
