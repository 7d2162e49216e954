"""The bounded check agrees with the library's own, wherever a keyword stands."""

import pytest
from jsonschema import Draft202012Validator

from apps.core.json_schema import mismatch

NUMBERS = {"patternProperties": {"^n_": {"type": "number"}}, "additionalProperties": False}
TEXTS = {"patternProperties": {"^t_": {"type": "string"}}, "additionalProperties": False}
ONLY_A = {"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False}
ONLY_B = {"$ref": "#/$defs/b", "unevaluatedProperties": False}
SCHEMAS = [
    NUMBERS,
    {"oneOf": [NUMBERS, TEXTS]},
    {"not": NUMBERS},
    {"if": NUMBERS, "then": {"required": ["n_1"]}, "else": {"required": ["t_1"]}},
    {"patternProperties": {"^n_": {}}, "additionalProperties": {"type": "string"}},
    {"oneOf": [ONLY_A, ONLY_B], "$defs": {"b": {"patternProperties": {"^b": {}}}}},
    {"anyOf": [{"properties": {"a": {"const": 2}}}, {"properties": {"b": {}}}], "unevaluatedProperties": False},
    {"if": {"required": ["a"]}, "then": {"properties": {"a": {}}}, "unevaluatedProperties": {"type": "string"}},
    {"oneOf": [{"prefixItems": [{}], "unevaluatedItems": False}, {"minItems": 2}]},
    {"contains": {"type": "string"}, "unevaluatedItems": {"const": 1}},
    {"properties": {"patternProperties": {"type": "number"}}, "additionalProperties": False},
    {"const": {"patternProperties": 1}},
    {"enum": [{"$schema": "x"}]},
    {"properties": {"a": {"$ref": "#/patternProperties/^n_"}}, "patternProperties": {"^n_": {"type": "number"}}},
    {"oneOf": [{"type": "string", "pattern": "^(?!x)"}, {"type": "string", "pattern": "^(?=x)"}]},
    {"not": {"type": "string", "pattern": r"^(.)\1"}},
    {"uniqueItems": True},
]
VALUES = [
    {},
    {"n_1": 1},
    {"n_1": "x"},
    {"t_1": "x"},
    {"a": 1},
    {"b": 1},
    {"a": 1, "b": 1},
    {"patternProperties": 1},
    {"$schema": "x"},
    [1],
    [1, 2],
    [1, 1.0],
    [1, True],
    ["x", 1],
    "xx",
    "yz",
]


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_it_accepts_just_what_the_schema_does(schema):
    accepted = [value for value in VALUES if not mismatch(schema, value)]
    assert accepted == list(filter(Draft202012Validator(schema).is_valid, VALUES))


def test_a_pattern_that_cannot_be_judged_is_left_to_the_tool():
    slow = {"pattern": "^(?=(a|aa)+$)"}
    assert mismatch({"not": slow}, "a" * 5000 + "!") == ""
    assert mismatch({"oneOf": [{"pattern": "(?<"}, {}]}, "a") == ""
