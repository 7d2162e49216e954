from concurrent.futures import ThreadPoolExecutor

from apps.accounts.members import set_active
from apps.accounts.models import Membership
from apps.approvals.models import Approval
from apps.audit.log import SYSTEM
from apps.runs.models import ToolCall
from tests.support.model_server import escalate

REPOSITORY = ["git init -q"]


def test_an_approved_command_runs_once_and_the_next_one_asks_again(cast, server, model):
    command = "echo ran >> .git/count"
    script = model.script(escalate(command, "Because."), escalate(command, "Because."))
    handle = cast.owner.start("Go", script, setup=REPOSITORY)
    first = handle.pending()
    count = server.workspace(handle.id) / ".git/count"
    assert first["action"] == {
        "kind": "command",
        "command": command,
        "workdir": "/workspace",
        "tty": False,
        "escalated": True,
        "justification": "Because.",
    }
    assert not count.exists()

    assert cast.reviewer.decide(first, reason="Only this once").json()["status"] == "approved"
    second = handle.pending()
    assert count.read_text() == "ran\n"
    assert "Only this once" in script.results[0]
    assert second["digest"] != first["digest"]
    assert [call["approval_id"] for call in handle.calls] == [first["id"], second["id"]]


def test_a_denied_command_does_not_run_and_the_model_gets_the_reason(cast, server, model):
    script = model.script(escalate("touch ran"))
    handle = cast.owner.start("Go", script)
    cast.reviewer.decide(handle.pending(), "deny", reason="Use a branch")
    handle.wait()
    assert "Use a branch" in script.results[0]
    assert [call["status"] for call in handle.calls] == ["denied"]
    assert not (server.workspace(handle.id) / "ran").exists()
    denial = next(entry for entry in cast.audit(handle) if entry["action"] == "approval.denied")
    assert denial["actor"] == cast.reviewer.name


def test_approvals_sent_at_once_cause_one_execution(cast, server):
    handle = cast.owner.start("!echo ran >> count")
    approval = handle.pending()
    reviewers = [cast.reviewer, cast.admin] * 3
    with ThreadPoolExecutor(len(reviewers)) as pool:
        statuses = sorted(pool.map(lambda reviewer: reviewer.decide(approval).status_code, reviewers))
    handle.wait()
    assert statuses == [200, 409, 409, 409, 409, 409]
    assert (server.workspace(handle.id) / "count").read_text() == "ran\n"


def test_a_decision_with_another_digest_is_refused(cast):
    one = cast.owner.start("!true")
    other = cast.owner.start("!true")
    reply = cast.reviewer.decide(one.pending(), digest=other.pending()["digest"])
    assert reply.status_code == 409
    assert reply.headers["x-should-retry"] == "false"
    assert one.pending()["decisions"] == []
    assert cast.reviewer.decide(one.pending()).status_code == 200


def test_a_call_that_differs_from_what_was_approved_does_not_run(cast, server):
    handle = cast.owner.start("!touch approved")
    approval = handle.pending()
    stored = ToolCall.objects.get(approval_id=approval["id"])
    stored.action = stored.action.model_copy(update={"command": "touch swapped"})
    stored.save()
    cast.reviewer.decide(approval)
    assert [call["status"] for call in handle.wait().calls] == ["denied"]
    assert not (server.workspace(handle.id) / "swapped").exists()
    assert Approval.objects.get(id=approval["id"]).used_at is None


def test_only_another_person_with_the_role_decides(cast):
    robot = cast.add("robot", "member", is_service=True)
    Membership.objects.filter(user=robot.user).update(roles=["admin"])  # even if the roles were wrong
    approval = cast.admin.start("!true").pending()
    refused = {"own run": cast.admin, "operator": cast.operator, "officer": cast.officer, "service": robot}
    assert {name: each.decide(approval).status_code for name, each in refused.items()} == dict.fromkeys(refused, 403)
    assert [each.decide(approval).status_code for each in (cast.teammate, cast.outsider)] == [404, 404]
    assert cast.reviewer.decide(approval).status_code == 200


def test_an_undecided_request_expires_as_denied(cast, server, model):
    cast.set_policy(approval_timeout_seconds=1)
    script = model.script(escalate("touch ran"))
    handle = cast.owner.finish("Go", script)
    [approval] = handle.approvals
    assert approval["status"] == "expired"
    assert "expired" in script.results[0]
    assert cast.reviewer.decide(approval).status_code == 409
    assert not (server.workspace(handle.id) / "ran").exists()


def test_a_request_that_nobody_can_decide_says_so(cast):
    handle = cast.admin.start("!true")
    approval = handle.pending()
    page = f"/approvals/{approval['id']}/"
    assert not approval["decidable"]
    assert "Nobody is able to decide" in handle.items[-1].content[0].text
    assert "Nobody is able to decide" in cast.admin.web.get(page).text

    reviewer = cast.reviewer
    assert handle.pending()["decidable"]
    assert "Nobody is able to decide" not in cast.admin.web.get(page).text
    set_active(user=reviewer.user, active=False, actor=SYSTEM)
    assert not handle.pending()["decidable"]
