"""Whether the database fits this version of the code, and these keys."""

import contextlib

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from apps.audit.models import INSTALLATION_KEY, Entry
from apps.sealing import keys
from apps.sealing.values import BrokenSeal


def migrate() -> None:
    require_matching_keys()
    # The key is made before the tables, so that a worker that finds them can ask for it.
    with contextlib.suppress(FileExistsError):
        keys.create(INSTALLATION_KEY)
    if is_behind():
        call_command("migrate", verbosity=0, skip_checks=True)


def is_behind() -> bool:
    """Return whether the database lacks a migration. Raise CommandError if it has one of a newer version."""
    loader = MigrationLoader(connection)
    replaced = {name for migration in loader.disk_migrations.values() for name in migration.replaces}
    applied = set(loader.applied_migrations)
    if unknown := applied - set(loader.disk_migrations) - replaced:
        raise CommandError(
            f"The database belongs to a newer version of Sandgate: it has the migration {'.'.join(min(unknown))}. "
            "Upgrade this one."
        )
    return not applied.issuperset(loader.graph.nodes)


def require_matching_keys() -> None:
    """Refuse keys that don't open this database, because with them every run would look erased."""
    if Entry._meta.db_table not in connection.introspection.table_names():
        return
    # This comes before migrating, so it reads only columns that every version has.
    entry = Entry.objects.filter(run_id="").only("run_id", "sealed_salted_details").first()
    with contextlib.suppress(BrokenSeal):
        if entry is None or entry.details is not None:
            return
    raise CommandError(
        f"The keys in {settings.WEB_URL or settings.DATA.keys} don't open this database. Check DATABASE_URL and "
        "SANDGATE_DATA_DIR. A worker with a data folder of its own needs SANDGATE_WEB_URL."
    )
