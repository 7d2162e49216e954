"""Reading the audit log's exports, and checking OCSF events against OCSF's own schema."""

import csv
import functools
import io
import json

from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from apps.audit.signed_files import check_file

FORMATS = ("jsonl", "csv", "ocsf")


def export(person, format_name, **filters):
    reply = person.http.get("/api/v1/audit/export", params={"format": format_name, **filters})
    assert reply.status_code == 200, reply.text
    return reply.content


def records(content):
    text = content.decode("utf-8-sig")
    if text.startswith("id,"):
        return list(csv.DictReader(io.StringIO(text, newline="")))
    return [json.loads(line) for line in text.splitlines()]


def check(content, key=""):
    return check_file(io.BytesIO(content), key)


@functools.cache
def _schema():
    return get_ocsf_schema(version="1.8.0")


@functools.cache
def _validator(class_uid, profiles):
    schema = OcsfJsonSchemaEmbedded(_schema())
    name = schema.lookup_class_name_from_uid(class_uid)
    return name, Draft202012Validator(schema.get_class_schema(class_name=name, profiles=list(profiles)))


def assert_valid_ocsf(event):
    name, validator = _validator(event["class_uid"], tuple(event["metadata"]["profiles"]))
    assert [f"{error.json_path}: {error.message}" for error in validator.iter_errors(event)] == [], event
    # The JSON schema doesn't compare a number with the name beside it.
    attributes = _schema()["classes"][name]["attributes"]
    for field, attribute in attributes.items():
        if "enum" in attribute and attribute.get("sibling") in event and event[field] != 99:
            assert event[attribute["sibling"]] == attribute["enum"][str(event[field])]["caption"], event
    assert str(event["type_uid"]) in attributes["type_uid"]["enum"]


def words_in_each_format(person, **filters):
    """Return each entry's words from the list route, once each export has shown the same and has verified."""
    key = person.get("/audit/checkpoint")["key"]
    listed = person.get("/audit", **filters)
    assert not listed["has_more"]
    words = {entry["id"]: (entry["description"], entry["reason"], entry["result"]) for entry in listed["data"]}
    for format_name in FORMATS:
        content = export(person, format_name, **filters)
        check(content, key)
        exported = {}
        for record in records(content):
            if format_name == "ocsf":
                assert_valid_ocsf(record)
                parts = (record["message"], record["unmapped"]["reason"], record.get("status_detail", ""))
                exported[record["metadata"]["uid"]] = parts
            else:
                exported[record["id"]] = (record["description"], record["reason"], record["result"])
        assert exported == words
    return listed["data"]
