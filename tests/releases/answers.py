"""What the APIs say about a stored installation, and whether a later release still says it."""

import base64
import json
import re

# A restore forgets the workers. In time a grant expires, and a trace forgets its values.
FLEETING = re.compile(r" worker_id$|^/api/v1/grants \S+ state$|^/api/v1/traces/\S+ is_forgotten$")
PROJECT_DOCUMENTS = ("policy", "limits", "prices", "stores")
CONTROL_LISTS = ("runs", "approvals", "grants", "holds", "erasures", "deletion-requests")
AGENTS_LISTS = ("agents", "agents/environments/templates", "files")


def answer(person, path):
    """Without the server's address. A list is read to its end, and other bytes than JSON are in base64."""
    reply = person.http.get(path)
    assert reply.status_code == 200, f"{path}: {reply.text}"
    if path.endswith(("/output", "/content")):
        return base64.b64encode(reply.content).decode()
    found = json.loads(re.sub(r"http://127\.0\.0\.1:\d+", "", reply.text))
    if "data" not in found:
        return found
    rest = answer(person, f"{path.partition('?')[0]}?after={found['data'][-1]['id']}") if found.get("has_more") else []
    return found["data"] + rest


def record(history):
    """By person, and then by path."""
    answers = {"owner": {}, "admin": {}}

    def ask(name, path):
        answers[name][path] = answer(history.people[name], path)
        return answers[name][path]

    for name in (*CONTROL_LISTS, "audit", f"traces/{history.trace['id']}"):
        ask("admin", f"/api/v1/{name}")
    for name in PROJECT_DOCUMENTS:
        ask("admin", f"/api/v1/projects/default/{name}")
    ask("admin", "/v1/webhook_endpoints")
    for vault in ask("admin", "/v1/vaults"):
        ask("admin", f"/v1/vaults/{vault['id']}/credentials")
    for name in AGENTS_LISTS:
        ask("owner", f"/v1/{name}")
    for upload in answers["owner"]["/v1/files"]:
        ask("owner", f"/v1/files/{upload['id']}/content")
    for run in answers["admin"]["/api/v1/runs"]:
        control, session = f"/api/v1/runs/{run['id']}", f"/v1/agents/sessions/{run['id']}"
        for path in (session, f"{session}/turns", f"{session}/items", f"{control}/snapshots", f"{control}/connections"):
            ask("owner", path)
        for call in ask("owner", f"{control}/tool-calls"):
            ask("owner", f"{control}/tool-calls/{call['id']}/output")
        for artifact in ask("owner", f"{session}/artifacts"):
            ask("owner", f"{session}/artifacts/{artifact['id']}/content")
    return answers


def differences(then, now, where=""):
    """An object may have gained fields, and a list of objects with ids may have gained some."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from differences(then[key], now.get(key, "is missing"), f"{where} {key}")
    elif isinstance(then, list) and isinstance(now, list) and then and all(map(_has_id, then + now)):
        then, now = ({each["id"]: each for each in side} for side in (then, now))
        yield from differences(then, now, where)
        if [key for key in now if key in then] != [key for key in then if key in now]:
            yield where, "its order", "another"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{where} {index}")
    elif then != now and not FLEETING.search(where):
        yield where, then, now


def _has_id(value):
    return isinstance(value, dict) and "id" in value
