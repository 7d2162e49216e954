"""Fails if a model has changed without a migration. Unlike `makemigrations --check`, it needs no database."""

import os
import sys

import django
from django.apps import apps
from django.core.management.commands import makemigrations
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.state import ProjectState


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
    django.setup()
    loader = MigrationLoader(None)
    # This is the command's own detector, because pgtrigger extends that one to see triggers.
    detector = makemigrations.Command.autodetector(loader.project_state(), ProjectState.from_apps(apps))
    changes = detector.changes(graph=loader.graph)
    for app, migrations in changes.items():
        for migration in migrations:
            for operation in migration.operations:
                print(f"{app}: {operation.describe()}")
    if changes:
        sys.exit("These changes have no migration. With Sandgate running, run: ./manage.py makemigrations")
    print("No migration is missing.")


if __name__ == "__main__":
    main()
