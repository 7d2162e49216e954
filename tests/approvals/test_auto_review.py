import json

import openai
import pytest

from tests.support.installation import eventually
from tests.support.model_server import Refuse, Stall, escalate, say


def verdict(decision="approve", risk="low"):
    return say(json.dumps({"risk": risk, "decision": decision, "rationale": "Because of the task."}))


def start_and_await_opinion(cast, model, reply, command="touch made", **policy):
    judge = model.script(reply)
    cast.set_policy(**{"auto_review": "decide", "auto_review_model": judge.name, **policy})
    agent = model.script(escalate(command))
    handle = cast.owner.start("Make a file.", agent, review="auto_review", files={"binary": b"echo \0"})
    eventually(lambda: handle.approvals and handle.approvals[0]["auto_review"])
    return handle, judge, agent


def test_only_a_project_that_allows_it_and_a_run_that_asks_get_it(cast, model):
    with pytest.raises(openai.PermissionDeniedError, match="allow auto-review"):
        cast.owner.start(review="auto_review")
    judge = model.script(verdict())
    cast.set_policy(auto_review="decide", auto_review_model=judge.name)
    handle = cast.owner.start("!true")
    assert handle.rehearsed()["auto_review"] is None
    assert judge.requests == []
    assert cast.owner.sessions.update(handle.id, review="auto_review").review == "auto_review"


def test_a_model_approves_with_the_rehearsal_before_it_and_is_recorded_as_a_model(cast, model):
    handle, judge, _ = start_and_await_opinion(cast, model, verdict())
    [approval] = handle.wait().approvals
    assert approval["status"] == "approved"
    assert approval["decisions"] == []
    assert handle.exit_codes == [0]
    brief = json.loads(judge.requests[0]["input"][0]["content"][0]["text"])
    assert brief["user_messages"] == ["Make a file."]
    assert brief["trial_run"]["changes"][0]["path"] == "made"
    [entry] = (each for each in cast.audit(handle) if each["action"] == "approval.approved")
    assert entry["actor"] == f"model:{judge.name}"
    assert entry["details"]["rationale"] == "Because of the task."
    assert f"by the model {judge.name}" in handle.page


def test_a_models_denial_reaches_the_agent(cast, model):
    handle, _, agent = start_and_await_opinion(cast, model, verdict("deny", "high"))
    assert handle.wait().calls[0]["status"] == "denied"
    assert "reviewing model said: Because of" in agent.results[0]


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        (verdict(risk="high"), {}),
        (Refuse(500), {}),
        (Stall('{"risk": "low", "decision": "approve", "rationale": ""}'), {}),
        (say("Approve."), {}),
        (verdict(), {"command": "rm -rf data"}),
        (verdict(), {"command": "sh binary"}),
        (verdict(), {"approvals_required": 2}),
        (verdict(), {"auto_review": "advise"}),
        (verdict("deny"), {"auto_review": "advise"}),
    ],
    ids=[
        "high risk",
        "error",
        "timeout",
        "not JSON",
        "risk mark",
        "an unread file",
        "two people",
        "advises yes",
        "advises no",
    ],
)
def test_all_else_is_left_to_a_person(cast, model, reply, options):
    handle, *_ = start_and_await_opinion(cast, model, reply, **options)
    approval = handle.pending()
    assert not approval["auto_review"]["has_decided"]
    assert handle.calls[0]["status"] == "waiting"
    assert "What a model says" in handle.page
    assert cast.reviewer.decide(approval).status_code == 200
