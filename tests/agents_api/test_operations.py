"""The table in docs/agents-api.md, against the installed SDK and the running server."""

import functools
import inspect
import re

import openai
import pytest

from tests.support.examples import CHECKOUT, Program, example

REQUEST = re.compile(r'self\._(get|post|delete)(?:_api_list)?\(\s*(?:path_template\(\s*)?f?"([^"]+)"')
TABLE_ROW = re.compile(r"(?m)^\| `([\w.]+)` \|([\w, ]*)\|([\w, ]*)\|$")


def documented_operations():
    """Return, for each operation in the table, whether the table says that it works."""
    works = {}
    for resource, supported, unsupported in TABLE_ROW.findall((CHECKOUT / "docs/agents-api.md").read_text()):
        for name in re.findall(r"\w+", supported):
            works[f"{resource}.{name}"] = True
        for name in re.findall(r"\w+", unsupported):
            works[f"{resource}.{name}"] = False
    return works


def operations(resource, name):
    """Yield each of the SDK's methods by name, with the request that its source makes, if it makes one."""
    for attribute, value in inspect.getmembers_static(type(resource)):
        if attribute.startswith(("_", "with_")):
            continue
        if isinstance(value, functools.cached_property):
            yield from operations(getattr(resource, attribute), f"{name}.{attribute}")
        elif callable(value):
            yield f"{name}.{attribute}", REQUEST.search(inspect.getsource(value))


def test_the_table_has_every_operation_of_the_sdk_in_its_true_state(cast):
    sdk = cast.admin.sdk
    works = documented_operations()
    roots = {"agents": sdk.beta.agents, "files": sdk.files, "skills": sdk.skills, "webhooks": sdk.webhooks}
    found = {}
    for name, resource in roots.items():
        found.update(operations(resource, name))
    assert set(works) == set(found)
    for name, request in found.items():
        if request is None:  # a helper, made of other operations
            assert works[name], name
            continue
        method, template = request.groups()
        path = re.sub(r"\{(\w+)_id\}|\{\w+\}", r"\1_0", template)
        reply = cast.admin.http.request(method, f"/v1{path}")
        is_refused = reply.status_code in (404, 405) and re.search("does not support|This route takes", reply.text)
        assert bool(is_refused) != works[name], (name, reply.text)
        if not works[name]:
            assert reply.headers["x-should-retry"] == "false"
            assert reply.status_code == 404
    with pytest.raises(openai.NotFoundError, match="Sandgate does not support GET /v1/agents/automations"):
        sdk.beta.agents.automations.list()


def test_a_base_url_without_its_version_is_told_so(cast):
    with pytest.raises(openai.NotFoundError, match="ends in /v1"):
        cast.owner.sdk.with_options(base_url=cast.url).beta.agents.sessions.list()


def test_the_guides_example_uploads_waits_for_a_reviewer_and_downloads(cast):
    program = Program(example("integrating.md"), cast.owner)
    approval = program.asks(cast.reviewer)
    cast.reviewer.decide(approval)
    output = program.finish()
    assert approval["url"] in output
    assert "/workspace/outputs/sorted.csv apple\npear\n" in output


def test_the_node_example_plays_a_turn_with_an_approval(cast):
    program = Program(example("agents-api.md", "js"), cast.owner, name="example.mjs")
    approval = program.asks(cast.reviewer)
    cast.reviewer.decide(approval)
    output = program.finish()
    assert f"{cast.url}/approvals/{approval['id']}/" in output
    assert "The repository is made." in output
    assert cast.owner.get(f"/runs/{approval['run_id']}/tool-calls")["data"][0]["exit_code"] == 0
