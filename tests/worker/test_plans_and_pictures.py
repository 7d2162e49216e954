"""The tools update_plan and view_image."""

import base64

import pytest
from playwright.sync_api import expect

from tests.llm.ways import CHAT, CODEX, MESSAGES, RESPONSES, has_picture, png, sent
from tests.support.model_server import call

SLOW_CODEX = pytest.param(CODEX, marks=pytest.mark.slow)


def plan(*statuses):
    steps = [{"step": f"<b>Step {number}</b>", "status": status} for number, status in enumerate(statuses)]
    return call("update_plan", {"plan": steps, "explanation": "In order."})


def view(path):
    return call("view_image", {"path": path})


@pytest.mark.parametrize("way", [RESPONSES, SLOW_CODEX], ids=["own", "codex"])
def test_a_plan_is_a_checklist_that_asks_nobody_and_is_audited(cast, model, visit, way):
    cast.set_policy(approval_policy="untrusted")
    script = model.script(plan("in_progress", "pending"), plan("completed", "in_progress"), plan("nearly"))
    handle = way.finish(cast, "Go", script)
    assert script.results[:2] == ["Plan updated."] * 2
    assert "Malformed call" in script.results[2]
    assert [entry["action"] for entry in cast.audit(handle)].count("action.allowed") == 2
    page = visit(cast.owner, f"/runs/{handle.id}/")
    expect(page.locator("#plan li")).to_have_text(["Done: <b>Step 0</b>", "In progress: <b>Step 1</b>"])
    expect(page.locator("#transcript .plan")).to_have_count(2)


@pytest.mark.parametrize("way", [RESPONSES, CHAT, MESSAGES, SLOW_CODEX], ids=["responses", "chat", "messages", "codex"])
def test_the_model_sees_a_picture_of_the_workspace(cast, model, way):
    way.connect(cast, model.url)
    script = model.script(view("/workspace/shots/a.png"))
    way.finish(cast, "Go", script, files={"shots/a.png": png()})
    assert base64.b64encode(png()).decode() in sent(script.requests[1])


def test_what_is_no_picture_of_the_workspace_is_not_shown_and_the_cause_is_named(cast, model, tmp_path):
    outside = tmp_path / "outside.png"
    outside.write_bytes(png())
    credential = cast.admin.add_credential("a-secret-of-the-project", "api.test")
    causes = {
        str(outside): "outside /workspace",
        "link.png": "a link",
        "missing.png": "no such file",
        "text.png": "not a PNG",
        "large.png": "over 3,750,000 bytes",
        "secret.png": "holds a secret",
        "pipe.png": "was not shown",
    }
    files = {
        "text.png": "words",
        "large.png": png() + bytes(4_000_000),
        "secret.png": png() + b"a-secret-of-the-project",
    }
    script = model.script([view(path) for path in causes])
    setup = [f"ln -s {outside} link.png; mkfifo pipe.png"]
    cast.owner.finish("Go", script, files=files, setup=setup, vault_ids=[credential.vault_id], network="enabled")
    assert [cause for cause, result in zip(causes.values(), script.results, strict=True) if cause not in result] == []
    assert not has_picture(script.requests[1])


def test_a_viewed_picture_is_on_its_steps_page_unless_artifact_review_keeps_files_from_that_person(cast, model):
    handle = cast.owner.finish("Go", model.script(view("a.png")), files={"a.png": png()})
    path = f"/runs/{handle.id}/steps/{handle.items[1].id}/"
    assert "data:image/png" in cast.owner.web.get(path).text
    cast.set_policy(artifact_review=True)
    assert "data:image/png" not in cast.owner.web.get(path).text
    assert "data:image/png" in cast.reviewer.web.get(path).text


def test_an_applications_function_of_the_same_name_takes_the_tools_place(cast, model):
    function = {"type": "function", "name": "update_plan", "description": "Mine.", "parameters": {"type": "object"}}
    script = model.script(plan("pending"))
    handle = cast.owner.start("Go", script, agent={"tools": [function]}).wait("waiting")
    assert [tool["description"] for tool in script.requests[0]["tools"] if tool["name"] == "update_plan"] == ["Mine."]
    assert handle.session.required_actions[0].name == "update_plan"
