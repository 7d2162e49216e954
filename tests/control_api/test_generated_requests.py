"""Requests that schemathesis makes from the API's own description, both valid and not."""

import re

import pytest
from hypothesis import given

from tests.support.cast import Cast
from tests.support.generated import examples
from tests.support.subjects import MAKERS, UNREACHABLE_FORGE

# These end something that other operations need, so they come last, in this order.
ENDINGS = ["/forget$", "/close$", "/release$", "/stop$", "/resume$", "POST .*/stops$", "^DELETE ", "POST .*/erasures$"]
FOR_A_PROGRAM = re.compile(r"^POST .*/(tool-calls|entries|release)\b")
FOR_AN_ADMIN = re.compile(r"/(stop|pause|resume|evidence|processes)\b")
WITHOUT_A_SUBJECT = {"POST /api/v1/runs/{run_id}/processes/{process_id}/kill", "DELETE /api/v1/workers/{worker_id}"}


def make_subjects(cast, *kinds):
    ids = {}
    for kind in kinds:
        ids.update(MAKERS[kind](cast))
    return ids


def subjects_of(cast):
    ids = make_subjects(cast, "store", "erasure", "grant", "hold", "run")
    # With `untrusted`, a generated command waits for a reviewer, and never runs.
    driven = cast.owner.start(None, options={"harness": "client", "approval_policy": "untrusted"}).id
    function = {"name": "function", "arguments": {"name": "f", "arguments": {}}, "key": "first"}
    environment = {"type": "self_hosted", "workspace_directory": "/workspace"}
    return ids | {
        "driven": driven,
        "driven_call": cast.owner.post(f"/runs/{driven}/tool-calls?wait=30", **function).json()["id"],
        "self_hosted": cast.owner.sessions.create(agent={"model": "playbook"}, environment=environment).id,
        "spare": cast.owner.start(None).id,
        "digest": cast.owner.get(f"/approvals/{ids['approval']}")["digest"],
        "officer": cast.officer.name,
    }


def use_real_ids(case, ids, is_plausible):
    """Put real ids in place of generated ones, which would end at a 404, and keep the installation safe."""
    label = case.operation.label
    if FOR_A_PROGRAM.search(label):
        ids = ids | {"run": ids["driven"], "call": ids["driven_call"]}
    elif "/executor/" in label:
        ids = ids | {"run": ids["self_hosted"]}
    elif label.endswith("/reports"):
        ids = ids | {"name": "daytona"}  # which never gets a key, so its checks end before they call anyone
    elif label in WITHOUT_A_SUBJECT:
        ids = ids | {"worker": "host_none"}
    case.path_parameters = {name: ids[name.removesuffix("_id")] for name in re.findall(r"{(\w+)}", label)}
    case.query = {name: value for name, value in (case.query or {}).items() if name != "wait"}
    real = {
        "run_id": ids["held"],
        "run_ids": [ids["spare"]],
        "turn_id": ids["turn"],
        "request_id": ids["request"],
        "digest": ids["digest"],
        "owner": ids["officer"],
        "path": "outputs/a",
        "root": ".",
    }
    body = case.body if isinstance(case.body, dict) else {}
    for part in (case.query, body):
        if is_plausible:
            part.update({name: value for name, value in real.items() if name in part})
        if label.endswith("/forges") and isinstance(part.get("url"), str):
            part["url"] = UNREACHABLE_FORGE  # no generated address is ever called
        if "draining" in part:
            part["draining"] = False  # other tests need the worker


def order_of(operation):
    positions = [position for position, ending in enumerate(ENDINGS) if re.search(ending, operation.label)]
    return max(positions, default=-1)


@pytest.mark.slow
def test_no_request_gets_a_server_error_or_an_answer_that_the_description_lacks(cast):
    import schemathesis  # only this test pays for loading it
    from schemathesis.specs.openapi import checks

    wanted = [checks.status_code_conformance, checks.content_type_conformance, checks.response_schema_conformance]
    schema = schemathesis.openapi.from_dict(cast.admin.get("/openapi.json"))
    schema.config.update(base_url=cast.url)
    schema.config.generation.update(with_security_parameters=False)
    # Settings go to a project without runs, so that nothing ever acts on a generated host, address or key.
    empty_project = Cast(cast.url)
    ids = subjects_of(cast) | make_subjects(empty_project, "slug", "name", "store", "proposal", "forge")

    def caller_of(operation):
        if "/projects/" in operation.path:
            return empty_project.admin
        if "/runs/{" in operation.path and not FOR_AN_ADMIN.search(operation.path):
            return cast.owner
        return cast.admin

    def statuses_of(operation, mode, count):
        caller = caller_of(operation)
        found = []

        @examples(count, cost=100 if count > 1 else 10**6)
        @given(operation.as_strategy(generation_mode=mode))
        def send(case):
            use_real_ids(case, ids, is_plausible=len(found) % 3 < 2)
            request = case.as_transport_kwargs()
            fields = {name: request[name] for name in ("params", "json") if name in request}
            reply = caller.http.request(request["method"], request["url"], **fields)
            found.append(reply.status_code)
            assert reply.status_code < 500, (operation.label, fields)
            case.validate_response(reply, checks=wanted)

        send()
        return set(found)

    operations = [result.ok() for result in schema.get_all_operations()]
    for operation in sorted(operations, key=order_of):
        takes_input = bool([*operation.body, *operation.query])
        valid = statuses_of(operation, schemathesis.GenerationMode.POSITIVE, 4 if takes_input else 1)
        assert valid - {401, 403, 404} or operation.label in WITHOUT_A_SUBJECT, operation.label
        if takes_input:
            statuses_of(operation, schemathesis.GenerationMode.NEGATIVE, 2)
