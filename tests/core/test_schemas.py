from apps.core.schemas import mismatch


def test_a_hostile_schema_is_answered_and_fetches_nothing(upstream):
    assert "does not match" in mismatch({"pattern": "^(a+)+$"}, "a" * 5000 + "!")
    assert mismatch({"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False}, {"a" * 5000 + "!": 1}) == ""
    doubling = {str(level): {"allOf": [{"$dynamicRef": f"#/$defs/{level + 1}"}] * 2} for level in range(40)}
    remote = {"$ref": f"http://127.0.0.1:{upstream.plain_port}/schema"}
    for schema in ({"$ref": "#/$defs/0", "$defs": doubling | {"40": {}}}, {"$ref": "#"}, remote):
        assert "too complex, or refers to another document" in mismatch(schema, 1)
    assert upstream.requests == []
