from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser
from pydantic import ValidationError

from apps.accounts.members import DEFAULT_PROJECT
from apps.audit.log import SYSTEM
from apps.launcher.base_command import ServiceCommand
from apps.policy.codex_import import CodexImport
from apps.policy.document import differences
from apps.policy.proposals import change_policy
from apps.policy.versions import check_rules, current_policy


class Command(ServiceCommand):
    help = "Reads Codex's config.toml and .rules files into a project's policy, and lists what it left out."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("files", nargs="+", metavar="FILE", type=Path)
        parser.add_argument("--project", default=DEFAULT_PROJECT)
        parser.add_argument("--dry-run", action="store_true", help="show the changes, and save nothing")

    def handle(self, *, files: list[Path], project: str, dry_run: bool, **_: Any) -> None:
        target = self.project_named(project)
        version, before = current_policy(target.id)
        try:
            result = CodexImport(before, [(path.name, path.read_bytes()) for path in files])
        except OSError as error:
            raise CommandError(f"Can't read {error.filename}: {error.strerror}.") from error
        except ValidationError as error:
            problem = error.errors()[0]
            field = ".".join(str(part) for part in problem["loc"])
            raise CommandError(f"Invalid {field}: {problem['msg']}.") from error
        check_rules(result.policy)
        changes = differences(before, result.policy)
        if dry_run or not changes:
            outcome = "Nothing was saved."
        else:
            needs_approval = change_policy(project=target, policy=result.policy, actor=SYSTEM, based_on=version)
            if needs_approval:
                outcome = "It waits for an admin on the Policy page."
            else:
                outcome = f"Saved version {version + 1} of {target.slug}'s policy."
        self._print_list("Changes", changes)
        self._print_list("Not carried over", result.left_out)
        self._print_list("Note", result.remarks)
        self.stdout.write(outcome)

    def _print_list(self, heading: str, lines: list[str]) -> None:
        if lines:
            indented = "\n".join(f"  {line}" for line in lines)
            self.stdout.write(f"{heading}:\n{indented}")
