from pathlib import Path
from typing import Any

from django.core.management import CommandParser

from apps.accounts.members import DEFAULT_PROJECT
from apps.audit.log import SYSTEM
from apps.backups.exposure import require_no_key_backups_in
from apps.environments.folders import add_root
from apps.launcher.base_command import ServiceCommand


class Command(ServiceCommand):
    help = "Lets a project's runs use the folders at or below one of this machine's."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("path", type=Path)
        parser.add_argument("--project", default=DEFAULT_PROJECT)

    def handle(self, *, path: Path, project: str, **_: Any) -> None:
        require_no_key_backups_in(str(path.absolute()))
        root = add_root(project=self.project_named(project), path=str(path.absolute()), actor=SYSTEM)
        self.stdout.write(f"Runs in {project} can now use the folders at or below {root.path}.")
