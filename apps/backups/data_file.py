"""A data backup is a zip of a manifest and each table in Postgres's binary COPY format.

The schema comes from the migrations that the manifest lists. So no pg_dump of a matching version is needed, and a
backup moves between versions of Postgres.
"""

import hashlib
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO

from django.contrib.sessions.models import Session
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from psycopg import sql
from pydantic import AwareDatetime, BaseModel, ValidationError

from apps.backups.errors import BackupError
from apps.backups.models import KeyBackup

SUFFIX = ".data"
FORMAT = 1
MANIFEST = "manifest.json"
READ_BYTES = 2**20


class Stamp(BaseModel):
    """The part of a manifest that every format has."""

    format: int
    version: str
    backup_id: str


class Manifest(Stamp):
    created_at: AwareDatetime
    migrations: list[tuple[str, str]]
    columns: dict[str, list[str]]  # by table
    sequences: dict[str, int]


def write(file: BinaryIO, backup: KeyBackup) -> None:
    """Call this in a repeatable-read transaction."""
    # A session's key is its browser's cookie, and would sign in whoever reads the backup.
    tables = set(connection.introspection.django_table_names(only_existing=True)) - {Session._meta.db_table}
    columns = {}
    with zipfile.ZipFile(file, "w") as archive, connection.connection.cursor() as cursor:
        for table in sorted(tables):
            cursor.execute(sql.SQL("SELECT * FROM {} LIMIT 0").format(sql.Identifier(table)))
            columns[table] = [column.name for column in cursor.description]
            statement = _copy(table, columns[table], "TO STDOUT")
            with archive.open(f"tables/{table}", "w", force_zip64=True) as member, cursor.copy(statement) as copy:
                for row in copy:
                    member.write(row)
        cursor.execute(
            "SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = current_schema() AND last_value > 0"
        )
        ours = {name for table in tables for name in _sequences(table)}
        manifest = Manifest(
            format=FORMAT,
            version=version("sandgate"),
            backup_id=backup.id,
            created_at=backup.created_at,
            migrations=sorted(MigrationRecorder(connection).applied_migrations()),
            columns=columns,
            sequences={name: value for name, value in cursor.fetchall() if name in ours},
        )
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=1))


def read_manifest(path: Path) -> Manifest:
    try:
        with zipfile.ZipFile(path) as archive:
            text = archive.read(MANIFEST)
        if (stamp := Stamp.model_validate_json(text)).format > FORMAT:
            raise too_new(stamp)
        return Manifest.model_validate_json(text)
    except (zipfile.BadZipFile, KeyError, EOFError, NotImplementedError, ValidationError):
        raise BackupError(f"{path} is not a data backup, or is damaged.") from None


def too_new(stamp: Stamp) -> BackupError:
    return BackupError(f"This backup was made by a newer Sandgate ({stamp.version}). Upgrade this one first.")


def load(path: Path, manifest: Manifest) -> None:
    """Call this in a transaction, with the schema as the manifest's migrations leave it."""
    with zipfile.ZipFile(path) as archive, connection.connection.cursor() as cursor:
        for table, columns in manifest.columns.items():
            name = sql.Identifier(table)
            if cursor.execute(sql.SQL("SELECT 1 FROM {} LIMIT 1").format(name)).fetchone():  # a migration's rows
                cursor.execute(sql.SQL("DELETE FROM {}").format(name))
            with archive.open(f"tables/{table}") as member, cursor.copy(_copy(table, columns, "FROM STDIN")) as copy:
                while block := member.read(READ_BYTES):
                    copy.write(block)
        for sequence, value in manifest.sequences.items():
            cursor.execute("SELECT setval(quote_ident(%s), %s)", [sequence, value])


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sequences(table: str) -> list[str]:
    with connection.cursor() as cursor:
        return [sequence["name"] for sequence in connection.introspection.get_sequences(cursor, table)]


def _copy(table: str, columns: list[str], direction: str) -> sql.Composed:
    names = sql.SQL(", ").join(map(sql.Identifier, columns))
    return sql.SQL("COPY {} ({}) {} (FORMAT binary)").format(sql.Identifier(table), names, sql.SQL(direction))
