from apps.core.json_schema import mismatch

DRAFT = "https://json-schema.org/draft/2020-12/schema"


def test_a_hostile_schema_is_answered_and_fetches_nothing(upstream):
    assert "does not match" in mismatch({"pattern": "^(a+)+$"}, "a" * 5000 + "!")
    closed = {"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False}
    assert "was unexpected" in mismatch(closed, {"a" * 5000 + "!": 1})
    assert "does not match" in mismatch({"items": {"$schema": DRAFT, "pattern": "^(a+)+$"}}, ["a" * 5000 + "!"])
    doubling = {str(level): {"allOf": [{"$dynamicRef": f"#/$defs/{level + 1}"}] * 2} for level in range(40)}
    remote = {"$ref": f"http://127.0.0.1:{upstream.plain_port}/schema"}
    for schema in ({"$ref": "#/$defs/0", "$defs": doubling | {"40": {}}}, {"$ref": "#"}, remote):
        assert "too complex, or refers to another document" in mismatch(schema, 1)
    assert upstream.requests == []
