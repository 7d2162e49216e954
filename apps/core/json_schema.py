"""Checking a value against a JSON Schema that someone else wrote, without fetching or looping."""

import itertools
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from apps.core.json_schema_keywords import BoundedKeywords
from apps.core.text import shorten

MAX_ERRORS = 20
UNCHECKABLE = "the schema is not valid, is too complex, or refers to another document"


def schema_problem(schema: dict[str, Any]) -> str:
    """Return why this isn't a valid schema, or ""."""
    try:
        _dialect(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        return _describe(error)
    except RecursionError:
        return "it is nested too deep"
    return ""


def mismatch(schema: dict[str, Any], value: object) -> str:
    """Return the first way in which the value breaks the schema, or ""."""
    keywords = BoundedKeywords()
    try:
        validator_class = keywords.extend(_dialect(schema))
        validator = validator_class(schema, registry=Registry())  # an empty registry fetches nothing
        errors = list(itertools.islice(validator.iter_errors(value), MAX_ERRORS))
    except Exception:  # a broken schema fails in many ways
        return UNCHECKABLE
    error = best_match(filter(keywords.is_certain, errors))
    return _describe(error) if error else ""


def _dialect(schema: dict[str, Any]) -> Any:
    if isinstance(schema.get("$schema"), str):
        return validators.validator_for(schema, Draft202012Validator)
    return Draft202012Validator


def _describe(error: ValidationError | SchemaError) -> str:
    place = ".".join(map(str, error.absolute_path))
    message = error.message
    if len(message) > 400:
        message = f"{message[:100]}…{message[-300:]}"  # it quotes the value first, and gives the reason last
    return f"{shorten(place, 100)}: {message}" if place else message
