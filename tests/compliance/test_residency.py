from datetime import timedelta

import openai
import pytest
from django.utils import timezone

from apps.compliance.worksheet import DUTIES
from apps.lifecycle.models import Host
from apps.llm.endpoints import Endpoint
from apps.runs.models import Run
from apps.sealing.models import BlobChunk
from apps.worker.review.auto_review import ask_for_opinion
from tests.support.clients import inline, message_event
from tests.support.installation import eventually
from tests.support.model_server import call, escalate, say


def declare(cast, model, **terms):
    cast.connect(Endpoint(model.url, "responses", "key", **terms))


@pytest.mark.parametrize(
    ("required", "declared", "words"),
    [
        ({"regions": "EU"}, {"region": "us"}, "must stay in eu, and the model endpoint .* is in 'us'"),
        ({"regions": "eu"}, {}, "declares no region"),
        ({"regions": "us"}, {"region": "us"}, "this Sandgate .* is in 'eu'"),
        ({"zero_retention": True}, {"retention_days": 30}, "requires zero retention.*30 days"),
        ({"zero_retention": True}, {}, "not declared"),
    ],
)
def test_a_run_that_would_break_it_is_refused_before_anything_leaves(cast, model, required, declared, words):
    cast.set("residency", **required)
    declare(cast, model, **declared)
    script = model.script(say("Hello"))
    with pytest.raises(openai.PermissionDeniedError, match=words):
        cast.owner.start("Hi", script)
    assert script.requests == []
    assert not Run.objects.filter(project=cast.project).exists()
    assert "Runs are refused now" in cast.officer.web.get(f"/projects/{cast.project}/data/").text


def test_a_run_that_keeps_to_it_works_until_the_endpoint_changes_under_it(cast, model):
    cast.set("residency", regions="uk, eu", zero_retention=True)
    reviewer = model.script(say("{}"))
    cast.set_policy(auto_review="advise", auto_review_model=reviewer.name)
    declare(cast, model, region="EU", retention_days=0)
    script = model.script(escalate("true", "To test"), say("Done"))
    handle = cast.owner.start("Hi", script)
    approval = handle.pending()
    declare(cast, model, region="us", retention_days=0)
    cast.reviewer.decide(approval)
    assert "is in 'us'" in handle.wait().turn.error.message
    assert len(script.requests) == 1

    run = Run.objects.get(id=handle.id)
    assert "was not sent" in ask_for_opinion(run.approval_set.get(), reviewer.name).opinion.rationale
    assert reviewer.requests == []
    assert [each["region"] for each in run.model_recipients] == ["EU"]


def stored_in(project):
    """What would differ if anything had been stored: the runs' events, the shared things and the blobs."""
    runs = Run.objects.filter(project=project).order_by("id")
    shared = [*project.uploads.all(), *project.templates.all(), *project.saved_agents.all()]
    key_ids = [row.id for row in (*runs, *shared)]
    return (
        [(each.id, each.last_event, each.metadata) for each in runs],
        [(row.id, row.updated_at) for row in shared],
        BlobChunk.objects.filter(key_id__in=key_ids).count(),
    )


def test_every_way_to_store_content_is_refused_on_a_server_outside_the_regions(cast):
    owner = cast.owner
    old = owner.finish("echo a > a")
    driven = owner.start(None, options={"harness": "client"})
    eventually(lambda: old.snapshots and driven.state == "idle")
    template = owner.sdk.beta.agents.environments.templates.create(name="Base").id
    agent = owner.sdk.beta.agents.create(model="playbook").id
    environment = old.id.replace("run_", "env_")
    tool_call = {"name": "exec_command", "arguments": {"cmd": "true"}, "key": "a"}
    bodies = {
        "/v1/agents": {"model": "playbook"},
        f"/v1/agents/{agent}": {"instructions": "New"},
        "/v1/agents/environments/templates": {"name": "New"},
        f"/v1/agents/environments/templates/{template}": {"files": [inline("/workspace/b", "b")]},
        "/v1/agents/sessions": {"agent": {"model": "playbook"}, "environment": {"type": "openai_hosted"}},
        f"/api/v1/runs/{old.id}/fork": {"turn_id": old.turn.id},
        f"/v1/agents/sessions/{old.id}": {"metadata": {"a": "b"}},
        f"/v1/agents/environments/{environment}/files": inline("/workspace/b", "b"),
        f"/api/v1/runs/{old.id}/snapshots/{old.snapshots[0]['id']}/restore": {"path": "a"},
        f"/v1/agents/sessions/{old.id}/events": {"events": [message_event("true")]},
        f"/api/v1/runs/{driven.id}/entries": {"entries": [{"kind": "user", "text": "a"}], "key": "b"},
        f"/api/v1/runs/{driven.id}/tool-calls": tool_call,
    }

    def replies():
        yield owner.http.post("/v1/files", files={"file": ("a", b"b")}, data={"purpose": "user_data"})
        for path, body in bodies.items():
            yield owner.http.post(path, json=body)
        yield owner.web.post(f"/projects/{cast.project}/templates/new/", data={"name": "New", "network": "disabled"})
        yield owner.web.post(f"/runs/{old.id}/messages/", data={"message": "true"})

    cast.set("residency", regions="us")
    before = stored_in(cast.project)
    for reply in [*replies(), owner.post(f"/runs/{old.id}/pull-requests", title="A title")]:
        assert reply.status_code == (400 if reply.url.path.endswith("/new/") else 403), reply.url
        assert "must stay in us, and this Sandgate" in reply.text, reply.url
    assert stored_in(cast.project) == before
    assert "uploads, templates and saved agents" in cast.officer.web.get(f"/projects/{cast.project}/data/").text

    cast.set("residency", regions="us, eu")
    for reply in replies():
        assert reply.status_code < 400, (reply.url, reply.text)


def test_what_is_stored_can_still_be_read_stopped_and_deleted_outside_the_regions(cast):
    working = cast.owner.start("echo begun; sleep 500").wait_for_output("begun")
    upload = cast.owner.sdk.files.create(file=("a", b"b"), purpose="user_data")
    cast.set("residency", regions="us")
    assert working.cancel().wait().turn.status == "cancelled"
    assert cast.owner.sdk.files.content(upload.id).content == b"b"
    assert cast.owner.sdk.files.delete(upload.id).deleted
    assert cast.owner.sessions.delete(working.id).deleted


def test_a_message_or_a_result_that_would_go_to_a_forbidden_model_is_refused(cast, model):
    declare(cast, model, region="us")
    tool = {"type": "function", "name": "look_up", "description": "Finds it.", "parameters": {"type": "object"}}
    script = model.script(call("look_up", {}), say("Done"))
    handle = cast.owner.start("Hi", script, agent={"tools": [tool]})
    [action] = eventually(lambda: handle.session.required_actions)
    result = {"type": "agent.session.input.tool_result", "success": True, "output": "paid"}
    result |= {"call_id": action.call_id, "turn_id": action.turn_id}
    without_model = cast.owner.finish("true")
    cast.set("residency", regions="eu")
    items = len(handle.items)
    for event in (message_event("More"), result):
        with pytest.raises(openai.PermissionDeniedError, match=r"is in 'us'\. Nothing was stored"):
            cast.owner.sessions.events.create(handle.id, events=[event])
    assert len(handle.items) == items
    # This server is in the region, so what goes no further is still taken.
    assert without_model.send("echo more").wait().outputs[-1] == "more\n"
    assert cast.owner.sdk.files.create(file=("a", b"b"), purpose="user_data").id

    declare(cast, model, region="eu")
    cast.owner.sessions.events.create(handle.id, events=[result])
    assert handle.wait().turn.status == "completed"


def test_an_older_run_takes_nothing_while_its_files_are_outside_the_regions(cast):
    handle = cast.owner.start(None, options={"harness": "client"})
    seen_at = timezone.now() + timedelta(hours=1)  # so that it counts as answering for the whole test
    elsewhere = Host.objects.create(id=f"host_{cast.project}", region="us", seen_at=seen_at, is_draining=True)
    entries = {"entries": [{"kind": "notice", "text": "a"}], "key": "a"}
    runs = Run.objects.filter(id=handle.wait().id)
    placed_on = runs.get().host_id
    try:
        runs.update(host_id=elsewhere.id)
        cast.set("residency", regions="eu")
        refused = cast.owner.post(f"/runs/{handle.id}/entries", **entries)
    finally:
        runs.update(host_id=placed_on)
        elsewhere.delete()
    assert "which has this run's files, is in 'us'" in refused.json()["error"]["message"]
    assert cast.owner.post(f"/runs/{handle.id}/entries", **entries).is_success


def test_the_worksheet_flags_a_missing_owner_a_missing_role_and_one_person_owning_all(cast):
    path = f"/projects/{cast.project}/owners/"

    def save(**owners):
        assert cast.officer.web.post(path, data=dict.fromkeys(DUTIES, cast.admin.name) | owners).status_code == 302
        return cast.officer.web.get(path).text

    cast.set_policy(approvals_required=2)
    assert "owns every row" in save()
    assert "Nobody owns: tools." in save(tools="")
    assert "lacks the role reviewer" in save(approvals=cast.operator.name)
    page = save(approvals=cast.reviewer.name)
    assert "Every row has an owner" in page
    assert "Approvals needed: 2" in page
    assert ">policy.saved</a>" in page
