"""Checking a value against a JSON Schema that someone else wrote, without fetching or looping."""

import itertools
import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import re2
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from apps.core.text import shorten

MAX_STEPS = 50_000  # of one check, which can hold a run's lock
# The library runs these through a backtracking engine, or follows references for them by itself.
UNCHECKED = {"patternProperties", "unevaluatedProperties", "unevaluatedItems"}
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
    dialect, steps = _dialect(schema), itertools.count()

    def counted(keyword: Callable[..., Any], *arguments: Any) -> Any:
        if next(steps) > MAX_STEPS:
            raise RecursionError
        return keyword(*arguments)

    keywords = dialect.VALIDATORS | {"pattern": _pattern, "uniqueItems": _unique}
    bounded = validators.extend(dialect, {name: partial(counted, each) for name, each in keywords.items()})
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


def _unique(_validator: object, is_wanted: bool, value: object, _schema: object) -> Iterator[ValidationError]:
    if is_wanted and isinstance(value, list) and len({json.dumps(each, sort_keys=True) for each in value}) < len(value):
        yield ValidationError("it has an item twice")


def _tame(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_tame, schema))
    if not isinstance(schema, dict):
        return schema
    dropped = UNCHECKED | ({"additionalProperties"} if "patternProperties" in schema else set())
    dropped |= {"$schema"} if isinstance(schema.get("$schema"), str) else set()  # it would undo our keywords
    return {name: _tame(each) for name, each in schema.items() if name not in dropped}


def _worded(error: ValidationError | SchemaError) -> str:
    place = ".".join(map(str, error.absolute_path))
    message = (
        error.message if len(error.message) <= 400 else f"{error.message[:100]}…{error.message[-300:]}"
    )  # it quotes the value first
    return f"{shorten(place, 100)}: {message}" if place else message
