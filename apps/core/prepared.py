"""Statements that Django builds once and Postgres plans once, for what each step or each second repeats.

Building a query takes the ORM several times as long as Postgres needs to answer it.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import psycopg
from django.db import DEFAULT_DB_ALIAS, connection, connections, models
from django.db.models.query import get_related_populators
from psycopg.sql import Literal

T = TypeVar("T")
ROWS_AT_ONCE = 16  # each count is a statement of its own, and a connection keeps a hundred


class Slot(models.Expression):
    """Stands for a value in a `Prepared` query."""

    template = "%s"

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return self.template, [self]


class Slots(Slot):
    """Stands for a list of strings, after `__in`."""

    template = "(SELECT unnest(%s::text[]))"


class Prepared(Generic[T]):
    """It gives models, with what they `select_related`, or the tuples of a `values_list`."""

    def __init__(self, queryset: Callable[[], models.QuerySet[Any, T]]) -> None:
        self._queryset = queryset

    def all(self, **values: Any) -> list[T]:
        sql, params, convert = self._compiled
        bound = [values[each.name] if isinstance(each, Slot) else each for each in params]
        return convert(execute(sql, bound).fetchall())

    def first(self, **values: Any) -> T | None:
        """The query itself must order and limit."""
        return next(iter(self.all(**values)), None)

    @functools.cached_property
    def _compiled(self) -> tuple[str, Sequence[Any], Callable[[Iterable[Any]], list[T]]]:
        query = self._queryset().query
        compiler: Any = query.get_compiler(connection.alias)
        sql, params = _with_constants(*compiler.as_sql())
        converters = compiler.get_converters([column for column, *_ in compiler.select])
        make: Any = tuple if query.values_select or query.selected else _model_maker(compiler)
        return sql, params, lambda rows: [make(row) for row in compiler.apply_converters(rows, converters)]


class Lookout:
    """Tells a poll whether there is anything for it to do. The rows must be few, and have an index."""

    def __init__(self, queryset: Callable[[], models.QuerySet[Any]]) -> None:
        # With a LIMIT, Postgres may bet on an early match, and read the whole table when there is none.
        self._count = Prepared(lambda: count_of(queryset()))

    def sees_any(self, **values: Any) -> bool:
        return self._count.all(**values) != [(0,)]


def _with_constants(sql: str, params: Sequence[Any]) -> tuple[str, list[Any]]:
    """A plan that is made once can use a partial index only if it knows them."""

    def spelled(value: Any) -> str:
        return Literal(str(value)).as_string().replace("%", "%%") if isinstance(value, str) else "%s"

    return sql.replace("%%", "%%%%") % tuple(map(spelled, params)), [
        each for each in params if not isinstance(each, str)
    ]


def _model_maker(compiler: Any) -> Callable[[Sequence[Any]], Any]:
    model, columns = compiler.klass_info["model"], compiler.klass_info["select_fields"]
    names = [compiler.select[column][0].target.attname for column in columns]
    populators = get_related_populators(compiler.klass_info, compiler.select, compiler.using)  # type: ignore[call-arg]

    def make(row: Sequence[Any]) -> Any:
        instance = model.from_db(compiler.using, names, row[columns[0] : columns[-1] + 1])
        for populator in populators:
            populator.populate(row, instance)
        return instance

    return make


def count_of(rows: models.QuerySet[Any]) -> models.QuerySet[Any, Any]:
    """One row with their number. `count()` would run at once."""
    return rows.values_list(models.Func(template="count(*)", output_field=models.IntegerField()))


def save(row: models.Model) -> None:
    """Like `row.save()`, but a row that was deleted meanwhile is not made again."""
    if row._state.adding:
        insert([row])
    else:
        fields = (field for field in row._meta.concrete_fields if not field.primary_key)
        update(type(row), row.pk, {field.attname: getattr(row, field.attname) for field in fields})


def insert(rows: Sequence[models.Model]) -> None:
    """Of one model, whose keys and defaults are not the database's to choose."""
    meta, database = rows[0]._meta, connections[DEFAULT_DB_ALIAS]
    fields = meta.concrete_fields
    columns, one_row = ", ".join(f'"{field.column}"' for field in fields), f"({', '.join(['%s'] * len(fields))})"
    for start in range(0, len(rows), ROWS_AT_ONCE):
        batch = rows[start : start + ROWS_AT_ONCE]
        values = [field.get_db_prep_save(getattr(row, field.attname), database) for row in batch for field in fields]
        execute(f'INSERT INTO "{meta.db_table}" ({columns}) VALUES {", ".join([one_row] * len(batch))}', values)
    for row in rows:
        row._state.adding, row._state.db = False, connection.alias


def update(model: type[models.Model], row_id: str, changes: Mapping[str, Any]) -> None:
    fields: list[Any] = [model._meta.get_field(name) for name in changes]
    assignments = ", ".join(f'"{field.column}" = %s' for field in fields)
    database = connections[DEFAULT_DB_ALIAS]
    values = [field.get_db_prep_save(changes[field.attname], database) for field in fields]
    execute(f'UPDATE "{model._meta.db_table}" SET {assignments} WHERE id = %s', [*values, row_id])


def execute(sql: str, values: Sequence[Any]) -> Any:
    """Django's own cursor puts the values into the text, which Postgres must then parse and plan each time."""
    database: Any = connections[DEFAULT_DB_ALIAS]
    database.close_if_health_check_failed()
    database.ensure_connection()
    with database.wrap_database_errors:
        cursor = database._prepare_cursor(psycopg.Cursor(database.connection))
        cursor.execute(sql, values)
    return cursor
