"""Checking a value against a JSON Schema that someone else wrote, without fetching or looping."""

import itertools
from collections.abc import Iterator
from typing import Any

import re2
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from apps.core.text import shorten

MAX_REFERENCES = 20_000  # that one check follows
_QUIET = re2.Options()
_QUIET.log_errors = False


def fault_of(schema: dict[str, Any]) -> str:
    """Why it isn't a schema, or ""."""
    try:
        _dialect(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        return _worded(error)
    except RecursionError:
        return "it is nested too deep"
    return ""


def mismatch(schema: dict[str, Any], value: object) -> str:
    """The first way in which the value breaks the schema, or ""."""
    dialect, followed = _dialect(schema), itertools.count()

    def reference(*arguments: Any) -> Iterator[ValidationError]:
        if next(followed) > MAX_REFERENCES:
            raise RecursionError
        return dialect.VALIDATORS["$ref"](*arguments)

    bounded = validators.extend(dialect, {"pattern": _pattern, "$ref": reference})
    try:
        error = best_match(itertools.islice(bounded(_tame(schema), registry=Registry()).iter_errors(value), 20))
    except Exception:  # a broken schema fails in many ways
        return "the schema is not valid, is too complex, or refers to another document"
    return _worded(error) if error else ""


def _dialect(schema: dict[str, Any]) -> Any:
    is_named = isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema, Draft202012Validator) if is_named else Draft202012Validator


def _pattern(_validator: object, pattern: str, value: object, _schema: object) -> Iterator[ValidationError]:
    """In linear time. One with look-around or back-references is left to the tool."""
    try:
        if isinstance(value, str) and not re2.search(pattern, value, _QUIET):
            yield ValidationError(f"{value!r} does not match {pattern!r}")
    except re2.error:
        return


def _tame(schema: Any) -> Any:
    """The library runs `patternProperties` through a backtracking engine, and `$schema` would undo our changes."""
    if isinstance(schema, list):
        return list(map(_tame, schema))
    if not isinstance(schema, dict):
        return schema
    dropped = (
        {"patternProperties", "additionalProperties", "unevaluatedProperties"}
        if "patternProperties" in schema
        else set()
    )
    dropped |= {"$schema"} if isinstance(schema.get("$schema"), str) else set()
    return {name: _tame(each) for name, each in schema.items() if name not in dropped}


def _worded(error: ValidationError | SchemaError) -> str:
    place = ".".join(map(str, error.absolute_path))
    return shorten(f"{place}: {error.message}" if place else error.message, 500)
