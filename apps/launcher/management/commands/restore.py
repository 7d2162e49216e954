import signal
from pathlib import Path
from typing import Any

import psycopg
from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.db import Error as DatabaseError

from apps.audit.log import SYSTEM
from apps.backups.errors import BackupError
from apps.backups.restoring import open_source, require_empty_folder, restore
from apps.compliance.after_restore import repeat_erasures
from apps.launcher.base_command import PlainCommand, require_keys_folder
from apps.launcher.stores import temporary_stores


class Command(PlainCommand):
    help = "Restores a backup into an empty data folder and database. Sandgate must not be running from them."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--data", type=Path, required=True, metavar="FILE")
        parser.add_argument("--keys", type=Path, required=True, metavar="PATH", help="the key backup, or its folder")
        parser.add_argument(
            "--erasures", type=Path, action="append", default=[], metavar="FILE", help="besides the list by the keys"
        )

    def handle(self, *, data: Path, keys: Path, erasures: list[Path], **_: Any) -> None:
        require_keys_folder()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # raise, so that a partial restore is removed
        try:
            source = open_source(data, keys, erasures)
            with settings.DATA.lock_for("up") as lock:
                if lock is None:
                    raise CommandError(f"Sandgate is running from {settings.DATA.root}. Restore into a new folder.")
                require_empty_folder(source)
                with temporary_stores():
                    cancelled = restore(source, actor=SYSTEM, repeat_erasures=repeat_erasures)
        except BackupError as error:
            raise CommandError(error.message) from error
        except (OSError, DatabaseError, psycopg.Error) as error:
            raise CommandError(f"Nothing was restored: {str(error).splitlines()[0]}") from error
        self.say(f"Restored the backup of {source.manifest.created_at:%Y-%m-%d %H:%M} UTC into {settings.DATA.root}.")
        self.say(f"Runs whose work was cancelled: {cancelled}.")
        self.say("What the list of erasures names stays erased.")
        self.say("Retention is off, because later legal holds are lost. Place those again, and then set it again.")
        self.say("Whatever else was deleted or revoked after the backup is back. Do that again once Sandgate runs.")
        self.say(f"Erasures and pruning leave {source.key_folder} alone until you take a backup into it.")
