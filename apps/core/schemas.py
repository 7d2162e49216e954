"""Checking a value against a JSON Schema that someone else wrote, without fetching or looping."""

import itertools
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from apps.core.schema_keywords import BoundedKeywords
from apps.core.text import shorten

MAX_ERRORS = 20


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
    keywords = BoundedKeywords()
    try:
        validator = keywords.extend(_dialect(schema))(schema, registry=Registry())
        errors = list(itertools.islice(validator.iter_errors(value), MAX_ERRORS))
    except Exception:  # a broken schema fails in many ways
        return "the schema is not valid, is too complex, or refers to another document"
    error = best_match(filter(keywords.is_certain, errors))
    return _worded(error) if error else ""


def _dialect(schema: dict[str, Any]) -> Any:
    is_named = isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema, Draft202012Validator) if is_named else Draft202012Validator


def _worded(error: ValidationError | SchemaError) -> str:
    place = ".".join(map(str, error.absolute_path))
    message = (
        error.message if len(error.message) <= 400 else f"{error.message[:100]}…{error.message[-300:]}"
    )  # it quotes the value first
    return f"{shorten(place, 100)}: {message}" if place else message
