"""Statements that Django builds once and Postgres plans once. They are only for what every step of a turn repeats.

Building a query takes the ORM several times as long as Postgres needs to answer it, and with the ORM alone a step is
about 50% slower. But this module leans on Django's private parts, so everything else uses the ORM:
import-linter lists the few files that may import this one, and tests/core/test_prepared.py compares it with the ORM.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models.query import get_related_populators
from psycopg.sql import Literal

T = TypeVar("T")
ROWS_AT_ONCE = 16  # each number of rows is a statement of its own, and a connection keeps only a hundred statements


class Slot(models.Expression):
    """Stands for a value in a `Prepared` query."""

    template = "%s"

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return self.template, [self]


class ListSlot(Slot):
    """Stands for a list of strings, after `__in`."""

    template = "(SELECT unnest(%s::text[]))"


class Prepared(Generic[T]):
    """A queryset with `Slot`s for its values. It gives models with their `select_related`, or a `values_list`."""

    def __init__(self, make_queryset: Callable[[], models.QuerySet[Any, T]]) -> None:
        self._make_queryset = make_queryset

    def all(self, **values: Any) -> list[T]:
        compiled = self._compiled
        parameters = [values[each.name] if isinstance(each, Slot) else each for each in compiled.parameters]
        return compiled.convert(execute(compiled.sql, parameters).fetchall())

    def first(self, **values: Any) -> T | None:
        """Unlike the ORM's `first`, this adds no order and no limit."""
        return next(iter(self.all(**values)), None)

    @functools.cached_property
    def _compiled(self) -> "_CompiledQuery":
        return _CompiledQuery(self._make_queryset().query)


def save(row: models.Model) -> None:
    """Like `row.save()`, but a row that was deleted meanwhile is not made again."""
    if row._state.adding:
        insert([row])
    else:
        fields = [field for field in row._meta.concrete_fields if not field.primary_key]
        update(type(row), row.pk, {field.attname: getattr(row, field.attname) for field in fields})


def insert(rows: Sequence[models.Model]) -> None:
    """The rows are of one model, and none of their values is the database's to choose."""
    database = connections[DEFAULT_DB_ALIAS]
    table = rows[0]._meta.db_table
    fields = rows[0]._meta.concrete_fields
    columns = ", ".join(f'"{field.column}"' for field in fields)
    one_row = "(" + ", ".join("%s" for _ in fields) + ")"
    for start in range(0, len(rows), ROWS_AT_ONCE):
        batch = rows[start : start + ROWS_AT_ONCE]
        values = [field.get_db_prep_save(getattr(row, field.attname), database) for row in batch for field in fields]
        all_rows = ", ".join(one_row for _ in batch)
        execute(f'INSERT INTO "{table}" ({columns}) VALUES {all_rows}', values)
    for row in rows:
        row._state.adding = False
        row._state.db = DEFAULT_DB_ALIAS


def update(model: type[models.Model], row_id: str, changes: Mapping[str, Any]) -> None:
    database = connections[DEFAULT_DB_ALIAS]
    fields: list[Any] = [model._meta.get_field(name) for name in changes]
    assignments = ", ".join(f'"{field.column}" = %s' for field in fields)
    values = [field.get_db_prep_save(changes[field.attname], database) for field in fields]
    execute(f'UPDATE "{model._meta.db_table}" SET {assignments} WHERE id = %s', [*values, row_id])


def execute(sql: str, values: Sequence[Any]) -> Any:
    """Send the values apart from the text. Django's cursor puts them into it, so Postgres must plan it each time."""
    database: Any = connections[DEFAULT_DB_ALIAS]
    database.close_if_health_check_failed()
    database.ensure_connection()
    with database.wrap_database_errors:
        cursor = database._prepare_cursor(psycopg.Cursor(database.connection))
        cursor.execute(sql, values)
    return cursor


class _CompiledQuery:
    """A query's SQL, and what turns its rows into results. It does what Django's `ModelIterable` does."""

    def __init__(self, query: Any) -> None:
        self._compiler = query.get_compiler(DEFAULT_DB_ALIAS)
        self.sql, self.parameters = _with_strings_inlined(*self._compiler.as_sql())
        self._converters = self._compiler.get_converters([column for column, *_ in self._compiler.select])
        is_values_list = query.values_select or query.selected
        self._make_result: Any = tuple if is_values_list else _model_maker(self._compiler)

    def convert(self, rows: list[Any]) -> list[Any]:
        return [self._make_result(row) for row in self._compiler.apply_converters(rows, self._converters)]


def _with_strings_inlined(sql: str, parameters: Sequence[Any]) -> tuple[str, list[Any]]:
    """Put the query's own strings into its text. A plan that is made once can use a partial index only then."""
    spelled = []
    remaining = []
    for value in parameters:
        if isinstance(value, str):
            spelled.append(Literal(str(value)).as_string().replace("%", "%%"))
        else:
            spelled.append("%s")
            remaining.append(value)
    # psycopg reads "%%" as a percent sign. Formatting would halve each of those, so they are doubled first.
    return sql.replace("%%", "%%%%") % tuple(spelled), remaining


def _model_maker(compiler: Any) -> Callable[[Sequence[Any]], Any]:
    model = compiler.klass_info["model"]
    columns = compiler.klass_info["select_fields"]
    names = [compiler.select[column][0].target.attname for column in columns]
    populators = get_related_populators(compiler.klass_info, compiler.select, compiler.using)  # type: ignore[call-arg]

    def make(row: Sequence[Any]) -> Any:
        instance = model.from_db(compiler.using, names, row[columns[0] : columns[-1] + 1])
        for populator in populators:
            populator.populate(row, instance)
        return instance

    return make
