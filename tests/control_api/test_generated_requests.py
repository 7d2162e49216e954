"""Requests that schemathesis makes from the API's own description, both valid and not."""

import re

import pytest
from hypothesis import given

from tests.support.cast import Cast
from tests.support.generated import examples
from tests.support.subjects import MAKERS

# These end something that other operations need, so they come last, in this order.
ENDINGS = ["/forget$", "/close$", "/release$", "/stop$", "/resume$", "POST .*/stops$", "^DELETE ", "POST .*/erasures$"]
FOR_A_PROGRAM = re.compile(r"^POST .*/(tool-calls|entries|release)\b")
FOR_AN_ADMIN = re.compile(r"/(stop|pause|resume|evidence|processes)\b")
NOT_THERE = {"POST /api/v1/runs/{run_id}/processes/{process_id}/kill", "DELETE /api/v1/workers/{worker_id}"}


def made(cast, *kinds):
    return {name: value for kind in kinds for name, value in MAKERS[kind](cast).items()}


def subjects_of(cast):
    ids = made(cast, "store", "erasure", "grant", "hold", "run")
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


def aim(case, ids, is_plausible):
    """Puts real ids in place of generated ones, which would end at a 404, and keeps the installation safe."""
    label = case.operation.label
    if FOR_A_PROGRAM.search(label):
        ids = ids | {"run": ids["driven"], "call": ids["driven_call"]}
    elif "/executor/" in label:
        ids = ids | {"run": ids["self_hosted"]}
    elif label.endswith("/reports"):
        ids = ids | {"name": "daytona"}  # which never gets a key, so its checks end before they call anyone
    elif label in NOT_THERE:
        ids = ids | {"worker": "host_none"}
    case.path_parameters = {name: ids[name.removesuffix("_id")] for name in re.findall(r"{(\w+)}", label)}
    case.query = {name: value for name, value in (case.query or {}).items() if name != "wait"}
    real = {"run_id": ids["held"], "run_ids": [ids["spare"]], "turn_id": ids["turn"], "request_id": ids["request"]}
    real |= {"digest": ids["digest"], "owner": ids["officer"], "path": "outputs/a", "root": "."}
    for part in (case.query, case.body if isinstance(case.body, dict) else {}):
        part |= {name: value for name, value in real.items() if is_plausible and name in part}
        if "draining" in part:
            part["draining"] = False  # other tests need the worker


def lateness(operation):
    return max((at for at, ending in enumerate(ENDINGS) if re.search(ending, operation.label)), default=-1)


@pytest.mark.slow
def test_no_request_gets_a_server_error_or_an_answer_that_the_description_lacks(cast):
    import schemathesis  # only this test pays for loading it
    from schemathesis.specs.openapi import checks

    wanted = [checks.status_code_conformance, checks.content_type_conformance, checks.response_schema_conformance]
    schema = schemathesis.openapi.from_dict(cast.admin.get("/openapi.json"))
    schema.config.update(base_url=cast.url)
    schema.config.generation.update(with_security_parameters=False)
    # Settings go to a project without runs, so that nothing ever acts on a generated host, address or key.
    elsewhere = Cast(cast.url)
    ids = subjects_of(cast) | made(elsewhere, "slug", "name", "store", "proposal")

    def statuses_of(operation, mode, count):
        is_owners = "/runs/{" in operation.path and not FOR_AN_ADMIN.search(operation.path)
        caller = elsewhere.admin if "/projects/" in operation.path else cast.owner if is_owners else cast.admin
        found = []

        @examples(count, cost=100 if count > 1 else 10**6)
        @given(operation.as_strategy(generation_mode=mode))
        def send(case):
            aim(case, ids, is_plausible=len(found) % 3 < 2)
            request = case.as_transport_kwargs()
            fields = {name: request[name] for name in ("params", "json") if name in request}
            reply = caller.http.request(request["method"], request["url"], **fields)
            found.append(reply.status_code)
            assert reply.status_code < 500, (operation.label, fields)
            case.validate_response(reply, checks=wanted)

        send()
        return set(found)

    for operation in sorted((each.ok() for each in schema.get_all_operations()), key=lateness):
        takes_input = bool([*operation.body, *operation.query])
        valid = statuses_of(operation, schemathesis.GenerationMode.POSITIVE, 4 if takes_input else 1)
        assert valid - {401, 403, 404} or operation.label in NOT_THERE, operation.label
        if takes_input:
            statuses_of(operation, schemathesis.GenerationMode.NEGATIVE, 2)
