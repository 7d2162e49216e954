from pathlib import Path
from typing import Any

from django.core.management import CommandParser

from apps.accounts.members import DEFAULT_PROJECT
from apps.audit.log import SYSTEM
from apps.backups.exposure import require_no_key_backups_in
from apps.environments.toolchains import add_toolchain
from apps.launcher.base_command import ServiceCommand


class Command(ServiceCommand):
    help = "Gives a project's sandboxes a toolchain from outside /usr, read-only and on their PATH."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("path", type=Path)
        parser.add_argument(
            "--bin",
            action="append",
            default=[],
            dest="bin_folders",
            metavar="FOLDER",
            help="a folder inside it to put on the PATH, in place of the usual ones; may be repeated",
        )
        parser.add_argument("--project", default=DEFAULT_PROJECT)

    def handle(self, *, path: Path, bin_folders: list[str], project: str, **_: Any) -> None:
        folder = str(path.absolute())
        require_no_key_backups_in(folder)
        listed = add_toolchain(project=self.project_named(project), path=folder, bin_folders=bin_folders, actor=SYSTEM)
        layout = listed.layout
        self.stdout.write(f"Sandboxes in {project} now see {', '.join(layout.folders)}, read-only.")
        if layout.bin_folders:
            self.stdout.write(f"On their PATH: {', '.join(layout.bin_folders)}")
