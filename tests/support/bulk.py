"""Adding rows by COPY, sealed as the models would seal them. Making a model for each would take ten times as long."""

import contextlib

from django.db import connection
from django.db.models import JSONField
from psycopg.types.json import Jsonb

from apps.sealing.values import seal


class Table:
    """Collects one model's rows. A column that a row doesn't name has the value that a new instance has."""

    def __init__(self, model):
        self._name, self._rows, blank = model._meta.db_table, [], model()
        self._defaults = {
            field.attname: Jsonb(field.get_default()) if isinstance(field, JSONField) else getattr(blank, field.attname)
            for field in model._meta.concrete_fields
        }
        self._defaults |= {
            each.attname: each.db_default for each in model._meta.concrete_fields if each.has_db_default()
        }

    def add(self, key_id="", sealed=None, **columns):
        """`sealed` has the plain bytes of its sealed fields."""
        place = f"{self._name}/{columns.get('id') or (columns['run_id'], columns.get('number'))}"
        for name, plain in (sealed or {}).items():
            columns[f"sealed_{name}"] = seal(plain, key_id=key_id, place=f"{place}/{name}")
        self._rows.append(tuple((self._defaults | columns).values()))

    def flush(self):
        names = ", ".join(map(connection.ops.quote_name, self._defaults))
        with connection.cursor() as cursor, cursor.cursor.copy(f"COPY {self._name} ({names}) FROM STDIN") as copy:
            for row in self._rows:
                copy.write_row(row)
        self._rows.clear()


@contextlib.contextmanager
def unchecked(*models):
    """Without triggers, and so without foreign keys. These models' plain indexes are built afterwards, in one go."""
    plain = "SELECT indexname, indexdef FROM pg_indexes WHERE tablename = ANY(%s) AND indexdef NOT LIKE '%%UNIQUE%%'"
    with connection.cursor() as cursor:
        cursor.execute(plain, [[model._meta.db_table for model in models]])
        indexes = dict(cursor.fetchall())
        cursor.execute(f"DROP INDEX {', '.join(indexes)}")
        cursor.execute("SET session_replication_role = replica; SET synchronous_commit = off")
        yield
        for definition in indexes.values():
            cursor.execute(definition)
        cursor.execute("RESET session_replication_role; RESET synchronous_commit")
