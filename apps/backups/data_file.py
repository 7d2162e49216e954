"""A data backup is a zip of a manifest and each table in Postgres's binary COPY format.

The schema comes from the migrations that the manifest lists. So no pg_dump of a matching version is needed, and a
backup moves between versions of Postgres.
"""

import hashlib
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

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


class ManifestBase(BaseModel):
    """The part of a manifest that every format has."""

    format: int
    version: str
    backup_id: str


class Manifest(ManifestBase):
    created_at: AwareDatetime
    migrations: list[tuple[str, str]]
    columns: dict[str, list[str]]  # by table
    sequences: dict[str, int]


def write(file: BinaryIO, backup: KeyBackup) -> None:
    """Write the whole database. Call this in a repeatable-read transaction, so that the tables agree."""
    tables = set(connection.introspection.django_table_names(only_existing=True))
    # A session's key is its browser's cookie, and would sign in whoever reads the backup.
    tables.discard(Session._meta.db_table)
    columns = {}
    with zipfile.ZipFile(file, "w") as archive, connection.connection.cursor() as cursor:
        for table in sorted(tables):
            columns[table] = _write_table(archive, cursor, table)
        sequences = _sequence_values(cursor, tables)
        manifest = Manifest(
            format=FORMAT,
            version=version("sandgate"),
            backup_id=backup.id,
            created_at=backup.created_at,
            migrations=sorted(MigrationRecorder(connection).applied_migrations()),
            columns=columns,
            sequences=sequences,
        )
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=1))


def read_manifest(path: Path) -> Manifest:
    try:
        with zipfile.ZipFile(path) as archive:
            text = archive.read(MANIFEST)
        base = ManifestBase.model_validate_json(text)
        if base.format > FORMAT:
            raise too_new_error(base)
        return Manifest.model_validate_json(text)
    except (zipfile.BadZipFile, KeyError, EOFError, NotImplementedError, ValidationError):
        raise BackupError(f"{path} is not a data backup, or is damaged.") from None


def too_new_error(manifest: ManifestBase) -> BackupError:
    return BackupError(f"This backup was made by a newer Sandgate ({manifest.version}). Upgrade this one first.")


def load(path: Path, manifest: Manifest) -> None:
    """Fill the tables. Call this in a transaction, with the schema as the manifest's migrations leave it."""
    with zipfile.ZipFile(path) as archive, connection.connection.cursor() as cursor:
        for table, columns in manifest.columns.items():
            _load_table(archive, cursor, table, columns)
        for sequence, value in manifest.sequences.items():
            cursor.execute("SELECT setval(quote_ident(%s), %s)", [sequence, value])


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_table(archive: zipfile.ZipFile, cursor: Any, table: str) -> list[str]:
    """Copy the table into the archive, and return the names of its columns."""
    cursor.execute(sql.SQL("SELECT * FROM {} LIMIT 0").format(sql.Identifier(table)))
    columns = [column.name for column in cursor.description]
    statement = _copy_statement(table, columns, "TO STDOUT")
    with archive.open(f"tables/{table}", "w", force_zip64=True) as member, cursor.copy(statement) as copy:
        for row in copy:
            member.write(row)
    return columns


def _load_table(archive: zipfile.ZipFile, cursor: Any, table: str, columns: list[str]) -> None:
    name = sql.Identifier(table)
    has_rows_from_a_migration = cursor.execute(sql.SQL("SELECT 1 FROM {} LIMIT 1").format(name)).fetchone()
    if has_rows_from_a_migration:
        cursor.execute(sql.SQL("DELETE FROM {}").format(name))
    statement = _copy_statement(table, columns, "FROM STDIN")
    with archive.open(f"tables/{table}") as member, cursor.copy(statement) as copy:
        while block := member.read(READ_BYTES):
            copy.write(block)


def _sequence_values(cursor: Any, tables: set[str]) -> dict[str, int]:
    """Return the last value of each of the tables' sequences that has been used."""
    cursor.execute(
        "SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = current_schema() AND last_value > 0"
    )
    ours = {name for table in tables for name in _sequence_names(table)}
    return {name: value for name, value in cursor.fetchall() if name in ours}


def _sequence_names(table: str) -> list[str]:
    with connection.cursor() as cursor:
        return [sequence["name"] for sequence in connection.introspection.get_sequences(cursor, table)]


def _copy_statement(table: str, columns: list[str], direction: str) -> sql.Composed:
    names = sql.SQL(", ").join(map(sql.Identifier, columns))
    return sql.SQL("COPY {} ({}) {} (FORMAT binary)").format(sql.Identifier(table), names, sql.SQL(direction))
