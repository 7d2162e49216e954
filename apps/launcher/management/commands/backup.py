import signal
from pathlib import Path
from typing import Any

import psycopg
from django.core.management import CommandError, CommandParser
from django.db import Error as DatabaseError

from apps.audit.log import SYSTEM
from apps.backups.pruning import prune
from apps.backups.taking import DEFAULT_KEY_DAYS, take_backup
from apps.launcher import schema
from apps.launcher.base_command import ServiceCommand, require_keys_folder


class Command(ServiceCommand):
    help = "Backs up the database into one folder and its keys into another, and prunes expired key backups."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
        parser.add_argument("--keys", type=Path, required=True, metavar="FOLDER")
        parser.add_argument(
            "--key-days", type=int, default=DEFAULT_KEY_DAYS, help="until the keys are pruned (%(default)s)"
        )

    def handle(self, *, data: Path, keys: Path, key_days: int, **_: Any) -> None:
        require_keys_folder()
        if schema.is_behind():
            raise CommandError("The database isn't at this version. Back up with the version that runs on it.")
        schema.require_matching_keys()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # raise, so that unfinished files are removed
        try:
            backup = take_backup(data_folder=data, key_folder=keys, key_days=key_days, actor=SYSTEM)
        except (OSError, DatabaseError, psycopg.Error) as error:
            raise CommandError(f"No backup was made: {error}") from error
        self.say(f"Data: {backup.data}")
        self.say(f"Keys: {backup.keys}")
        self.say(
            f"The keys are pruned after {backup.keys_expire_at:%Y-%m-%d %H:%M} UTC, once there is a newer backup. "
            "The data is unreadable from then on."
        )
        for path in prune(backup.keys.parent):
            self.say(f"Pruned: {path}")
