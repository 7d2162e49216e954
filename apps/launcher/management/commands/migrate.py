from typing import Any

from django.core.management import CommandError
from django.core.management.commands import migrate

from apps.launcher.database_check import database_problem


class Command(migrate.Command):
    """Django's command, which names what is wrong with the database before it changes anything."""

    def execute(self, *args: Any, **options: Any) -> Any:
        if problem := database_problem():
            raise CommandError(f"The database doesn't answer: {problem}")
        return super().execute(*args, **options)
