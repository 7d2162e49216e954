"""Base classes of the `sandgate` subcommands."""

import contextlib
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from apps.accounts.access import user_projects
from apps.accounts.members import find_user
from apps.accounts.models import Project, User
from apps.core.errors import SandgateError
from apps.launcher.database_check import database_problem


def require_keys_folder() -> None:
    if settings.WEB_URL:
        raise CommandError(
            "SANDGATE_WEB_URL is only for workers. This command needs the data folder that has the keys."
        )


class PlainCommand(BaseCommand):
    """A command that skips Django's system checks."""

    requires_system_checks = []

    def say(self, line: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not cut a shutdown short
            self.stdout.write(line)
            self.stdout.flush()


class ServiceCommand(PlainCommand):
    """A command that works on the running installation."""

    def execute(self, *args: Any, **options: Any) -> Any:
        if problem := database_problem():
            if settings.EXTERNAL_DATABASE_URL:
                raise CommandError(f"The database in DATABASE_URL doesn't answer: {problem}")
            raise CommandError(
                f"Sandgate isn't running from {settings.DATA.root}. Start `sandgate up`, or set "
                "SANDGATE_DATA_DIR to the folder of the one that is."
            )
        try:
            return super().execute(*args, **options)
        except SandgateError as error:
            raise CommandError(error.message) from error

    def user_named(self, name: str) -> User:
        user = find_user(name)
        if user is None:
            raise CommandError(f"There is no user '{name}'. Make one with `sandgate add_user`.")
        return user

    def project_named(self, slug: str) -> Project:
        project = user_projects().filter(slug=slug).first()
        if project is None:
            known = ", ".join(user_projects().order_by("slug").values_list("slug", flat=True)) or "none"
            raise CommandError(f"There is no project '{slug}'. The projects: {known}.")
        return project
