"""The table in docs/agents-api.md, against the installed SDK and the running server."""

import functools
import inspect
import re

import openai
import pytest

from tests.support.examples import CHECKOUT, Program, example

REQUEST = re.compile(r'self\._(get|post|delete)(?:_api_list)?\(\s*(?:path_template\(\s*)?f?"([^"]+)"')


def operations(resource, name):
    for attribute, value in inspect.getmembers_static(type(resource)):
        if attribute.startswith(("_", "with_")):
            continue
        if isinstance(value, functools.cached_property):
            yield from operations(getattr(resource, attribute), f"{name}.{attribute}")
        elif callable(value):
            yield f"{name}.{attribute}", REQUEST.search(inspect.getsource(value))


def test_the_table_has_every_operation_of_the_sdk_in_its_true_state(cast):
    sdk, rows = (
        cast.admin.sdk,
        re.findall(r"(?m)^\| `([\w.]+)` \|([\w, ]*)\|([\w, ]*)\|$", (CHECKOUT / "docs/agents-api.md").read_text()),
    )
    works = {
        f"{row[0]}.{name}": column == 1 for row in rows for column in (1, 2) for name in re.findall(r"\w+", row[column])
    }
    roots = {"agents": sdk.beta.agents, "files": sdk.files, "skills": sdk.skills, "webhooks": sdk.webhooks}
    found = {name: request for root in roots for name, request in operations(roots[root], root)}
    assert set(works) == set(found)
    for name, request in found.items():
        if request is None:  # a helper, made of other operations
            assert works[name], name
            continue
        reply = cast.admin.http.request(request[1], "/v1" + re.sub(r"\{(\w+)_id\}|\{\w+\}", r"\1_0", request[2]))
        is_refused = reply.status_code in (404, 405) and re.search("does not support|This route takes", reply.text)
        assert bool(is_refused) != works[name], (name, reply.text)
        assert works[name] or (reply.headers["x-should-retry"], reply.status_code) == ("false", 404)
    with pytest.raises(openai.NotFoundError, match="Sandgate does not support GET /v1/agents/automations"):
        sdk.beta.agents.automations.list()


def test_a_base_url_without_its_version_is_told_so(cast):
    with pytest.raises(openai.NotFoundError, match="ends in /v1"):
        cast.owner.sdk.with_options(base_url=cast.url).beta.agents.sessions.list()


def test_the_guides_example_uploads_waits_for_a_reviewer_and_downloads(cast):
    program = Program(example("integrating.md"), cast.owner)
    cast.reviewer.decide(approval := program.asks(cast.reviewer))
    output = program.finish()
    assert approval["url"] in output and "/workspace/outputs/sorted.csv apple\npear\n" in output


def test_the_node_example_plays_a_turn_with_an_approval(cast):
    program = Program(example("agents-api.md", "js"), cast.owner, name="example.mjs")
    cast.reviewer.decide(approval := program.asks(cast.reviewer))
    output = program.finish()
    assert f"{cast.url}/approvals/{approval['id']}/" in output and "The repository is made." in output
    assert cast.owner.get(f"/runs/{approval['run_id']}/tool-calls")["data"][0]["exit_code"] == 0
