"""JSON Schema's keywords, with a bound on their work.

The library matches patterns with a backtracking engine, and follows references without counting them. A schema comes
from an application or an MCP server, and its check can hold a run's lock, so those keywords are replaced here.
"""

import json
import math
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import re2
import regex
from jsonschema import ValidationError, validators

MAX_STEPS = 50_000
BACKTRACKING_SECONDS = 0.5  # for all the patterns of one check that the linear engine can't take
MAX_BACKTRACKING_SIZE = 100_000  # of one such pattern, with its counted repeats written out
# Below these keywords, a pattern that is assumed to match can cause an error.
CAN_FAIL_BY_A_MATCH = {
    "oneOf",
    "anyOf",
    "not",
    "then",
    "else",
    "contains",
    "maxContains",
    "patternProperties",
    "unevaluatedProperties",
    "unevaluatedItems",
}
_RE2_OPTIONS = re2.Options()
_RE2_OPTIONS.log_errors = False

Errors = Iterator[ValidationError]
Schema = dict[str, Any]


class TooComplex(Exception):
    pass


class BoundedKeywords:
    """The keywords for one check of one value, which share a budget of steps and time."""

    def __init__(self) -> None:
        self._steps = 0
        self._backtracking_seconds = BACKTRACKING_SECONDS
        self._has_assumed_a_match = False

    def extend(self, dialect: Any) -> Any:
        """Return the dialect's validator class, with these keywords."""
        ours: dict[str, Callable[..., Errors]] = {
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
            "unevaluatedProperties": self._unevaluated_properties,
            "unevaluatedItems": self._unevaluated_items,
            "uniqueItems": _unique_items,
        }
        keywords = {}
        for name, original in dialect.VALIDATORS.items():
            keywords[name] = partial(self._counted, ours.get(name, original))
        bounded = validators.extend(dialect, keywords)
        evolve = bounded.evolve

        def evolve_in_this_class(validator: Any, **changes: Any) -> Any:
            # At a part with `$schema`, the library would go back to its own keywords.
            schema = changes.get("schema", validator.schema)
            if isinstance(schema, dict) and "$schema" in schema:
                changes["schema"] = {name: each for name, each in schema.items() if name != "$schema"}
            return evolve(validator, **changes)

        bounded.evolve = evolve_in_this_class
        return bounded

    def is_certain(self, error: ValidationError) -> bool:
        """Return False for an error that may come from a pattern that was only assumed to match.

        Such an error is left for the tool to find.
        """
        return not self._has_assumed_a_match or CAN_FAIL_BY_A_MATCH.isdisjoint(error.absolute_schema_path)

    def _counted(self, keyword: Callable[..., Any], *arguments: Any) -> Any:
        self._step()
        return keyword(*arguments)

    def _step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise TooComplex

    def _matches(self, pattern: str, text: str) -> bool:
        self._step()
        try:
            return bool(re2.search(pattern, text, _RE2_OPTIONS))
        except re2.error:  # as with look-around and back-references
            return self._matches_by_backtracking(pattern, text)

    def _matches_by_backtracking(self, pattern: str, text: str) -> bool:
        """Match within the time that is left. Assume a match if the pattern can't be judged."""
        repeats = math.prod(int(count) or 1 for count in re.findall(r"\{(\d+)", pattern))
        started = time.monotonic()
        try:
            if self._backtracking_seconds > 0 and len(pattern) * repeats <= MAX_BACKTRACKING_SIZE:
                return bool(regex.search(pattern, text, timeout=self._backtracking_seconds))
        except (regex.error, TimeoutError):
            pass
        finally:
            self._backtracking_seconds -= time.monotonic() - started
        self._has_assumed_a_match = True
        return True

    def _pattern(self, _validator: Any, pattern: str, value: object, _schema: Schema) -> Errors:
        if isinstance(value, str) and not self._matches(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def _pattern_properties(self, validator: Any, patterns: Schema, value: object, _schema: Schema) -> Errors:
        if not isinstance(value, dict):
            return
        for pattern, wanted in patterns.items():
            for name in value:
                if self._matches(pattern, name):
                    yield from validator.descend(value[name], wanted, path=name, schema_path=pattern)

    def _additional_properties(self, validator: Any, wanted: Any, value: object, schema: Schema) -> Errors:
        if isinstance(value, dict):
            others = [name for name in value if not self._describes(schema, name)]
            yield from _check_others(validator, wanted, value, others)

    def _unevaluated_properties(self, validator: Any, wanted: Any, value: object, schema: Schema) -> Errors:
        if not isinstance(value, dict):
            return
        parts = list(self._parts_that_apply(validator, schema, value))
        if any("additionalProperties" in part for part in parts):
            return
        if any("unevaluatedProperties" in part for part in parts[1:]):
            return
        others = [name for name in value if not any(self._describes(part, name) for part in parts)]
        yield from _check_others(validator, wanted, value, others)

    def _unevaluated_items(self, validator: Any, wanted: Any, value: object, schema: Schema) -> Errors:
        if not isinstance(value, list):
            return
        parts = list(self._parts_that_apply(validator, schema, value))
        if any("unevaluatedItems" in part for part in parts[1:]):
            return
        described = max(_described_items(part, len(value)) for part in parts)
        contained = [part["contains"] for part in parts if "contains" in part]
        for index in range(described, len(value)):
            if not any(_is_valid(validator, each, value[index]) for each in contained):
                yield from validator.descend(value[index], wanted, path=index)

    def _describes(self, schema: Schema, name: str) -> bool:
        patterns = schema.get("patternProperties", {})
        return name in schema.get("properties", {}) or any(self._matches(each, name) for each in patterns)

    def _parts_that_apply(self, validator: Any, schema: Any, value: object) -> Iterator[Schema]:
        """Yield the schema, and then each part of it that describes this same value."""
        self._step()
        if not isinstance(schema, dict):
            return
        yield schema
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if keyword in schema:
                found = validator._resolver.lookup(schema[keyword])  # the library has no public way
                there = validator.evolve(schema=found.contents, _resolver=found.resolver)
                yield from self._parts_that_apply(there, found.contents, value)
        parts = list(schema.get("allOf", []))
        choices = [*schema.get("anyOf", []), *schema.get("oneOf", [])]
        parts += [each for each in choices if _is_valid(validator, each, value)]
        if "if" in schema and _is_valid(validator, schema["if"], value):
            parts += [schema["if"], schema.get("then")]
        elif "if" in schema:
            parts.append(schema.get("else"))
        if isinstance(value, dict):
            parts += [each for name, each in schema.get("dependentSchemas", {}).items() if name in value]
        for part in parts:
            yield from self._parts_that_apply(validator, part, value)


def _is_valid(validator: Any, schema: Any, value: object) -> bool:
    return next(validator.descend(value, schema), None) is None


def _check_others(validator: Any, wanted: Any, value: dict[str, Any], names: list[str]) -> Errors:
    if wanted is not False:
        for name in names:
            yield from validator.descend(value[name], wanted, path=name)
    elif names:
        listed = ", ".join(map(repr, names))
        verb = "was" if len(names) == 1 else "were"
        yield ValidationError(f"Additional properties are not allowed ({listed} {verb} unexpected)")


def _described_items(schema: Schema, length: int) -> int:
    """Count the items that the schema describes. Before 2020, a list in `items` did what `prefixItems` does."""
    items = schema.get("items")
    if items is None:
        return len(schema.get("prefixItems", []))
    if isinstance(items, list) and "additionalItems" not in schema:
        return len(items)
    return length


def _unique_items(_validator: Any, is_wanted: bool, value: object, _schema: Schema) -> Errors:
    """Find repeated items with a set, because the library compares every pair."""
    if is_wanted and isinstance(value, list):
        items = json.loads(json.dumps(value), parse_float=_whole_if_possible)  # so that 1.0 equals 1
        if len({json.dumps(each, sort_keys=True) for each in items}) < len(items):
            yield ValidationError("it has an item twice")


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
