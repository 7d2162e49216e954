"""Bodies that are past a limit, each shaped to cost as much as it can if it is parsed first."""

import io
import json
import struct
import zipfile
from dataclasses import dataclass

import httpx2

MIB = 2**20
SESSIONS = "/v1/agents/sessions"
TRACES = "/compliance/traces/"
SESSION = {"agent": {"model": "playbook"}, "environment": {"type": "openai_hosted"}, "input": "true"}


@dataclass
class Body:
    path: str
    content: bytes
    cause: str  # words of the refusal
    content_type: str = "application/json"


def multipart(path, fields, files, cause):
    request = httpx2.Request("POST", "http://127.0.0.1/", data=fields, files=files or {"unused": ("a", b"")})
    return Body(path, request.read(), cause, request.headers["Content-Type"])


def empty_lists(_):
    return Body(SESSIONS, b'{"a":[' + b"[]," * 5_000_000 + b"[]]}", "100,000 entries")


def unknown_fields(_):
    fields = {f"k{number}": 0 for number in range(99_000)}
    return Body(SESSIONS, json.dumps(SESSION | fields).encode(), "does not support the field 'k0'")


def wrong_metadata(_):
    metadata = {f"k{number}": 0 for number in range(99_000)}
    return Body(SESSIONS, json.dumps(SESSION | {"metadata": metadata}).encode(), "metadata")


def long_trace_value(_):
    return Body("/api/v1/traces", json.dumps({"value": "éb " * 3 * MIB}, ensure_ascii=False).encode(), "200 characters")


def spaces_inside_a_value(_):
    return Body("/api/v1/traces", json.dumps({"value": "a" + " " * 15 * MIB + "a"}).encode(), "200 characters")


def percent_escapes(_):
    return Body("/runs/new/", b"task=" + b"%41" * 5 * MIB, "1 MiB", "application/x-www-form-urlencoded")


def long_text_beside_files(_):
    return multipart("/runs/new/", {"task": '"' * 15 * MIB}, None, "1 MiB")


def many_hosts(project):
    return multipart(f"/projects/{project}/policy/", {"deny": "a.b\n" * 250_000}, None, "10,000 entries")


def many_pasted_values(_):
    return multipart(TRACES, {"values": "abc\n" * 250_000}, None, "60,000 cells")


def one_wide_row_of_many(_):
    content = b"a," * 20_000 + b"\n" + b"a\n" * 2_000
    return multipart(TRACES, {}, {"file": ("list.csv", content)}, "over 50 columns")


def large_upload(_):
    return multipart("/v1/files", {"purpose": "user_data"}, {"file": ("a", bytes(51 * MIB))}, "limit of 50 MiB")


def many_zip_members(project):
    """One small zip whose directory lists its member a million times."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a", b"")
    small = buffer.getvalue()
    start = small.index(b"PK\x01\x02")
    directory = small[start : small.index(b"PK\x05\x06")] * 1_000_000
    end = struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, len(directory), start, 0)
    fields = {"task": "true", "model": "playbook", "project": str(project)}
    return multipart("/runs/new/", fields, {"archive": ("a.zip", small[:start] + directory + end)}, "100,000 members")


BODIES = {
    make.__name__: make
    for make in (
        empty_lists,
        unknown_fields,
        wrong_metadata,
        long_trace_value,
        spaces_inside_a_value,
        percent_escapes,
        long_text_beside_files,
        many_hosts,
        many_pasted_values,
        one_wide_row_of_many,
        large_upload,
        many_zip_members,
    )
}
