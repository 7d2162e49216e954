from datetime import datetime, timedelta

import pytest

from apps.accounts.members import set_roles
from apps.approvals.models import Grant
from apps.audit.log import SYSTEM
from apps.environments.folders import add_root
from tests.environments.test_workspaces import entry
from tests.support.installation import eventually, scratch_folder
from tests.support.model_server import escalate

MAKEFILE = {"Makefile": "test:\n\t@echo tested\n"}


@pytest.fixture(autouse=True)
def without_rehearsals(cast):
    cast.set_policy(rehearsal=False)


def make_grant(cast, command, owner=None, start=None, **fields):
    handle = (owner or cast.owner).start(f"!{command}", **(start or {}))
    assert cast.reviewer.decide(handle.pending(), **{"scope": "project", **fields}).status_code == 200
    return handle.wait(), cast.reviewer.get("/grants")["data"][-1]


def asks(handle, command):
    """Send the command, return whether it waits for a reviewer, and cancel its turn."""
    is_asking = handle.send(command).wait("idle", "waiting").state == "waiting"
    handle.cancel()
    return is_asking


def lifetime_minutes(made):
    lifetime = datetime.fromisoformat(made["expires_at"]) - datetime.fromisoformat(made["created_at"])
    return round(lifetime / timedelta(minutes=1))


def test_a_grant_for_the_run_means_one_ask_and_twenty_records_and_another_run_asks_again(cast, model):
    script = model.script(*(escalate("make test", f"Reason {number}") for number in range(20)))
    handle = cast.owner.start(model=script, files=MAKEFILE)
    cast.reviewer.decide(handle.pending(), scope="run")
    calls = handle.wait().calls
    [made] = cast.reviewer.get("/grants")["data"]
    assert len(handle.approvals) == 1
    assert [call["grant_id"] for call in calls] == [None] + [made["id"]] * 19
    assert all(call["status"] == "completed" for call in calls)
    assert made["id"] in handle.page
    assert made["owner"] == cast.reviewer.name
    assert made["use_count"] == 19
    assert lifetime_minutes(made) == 60
    entries = cast.officer.get("/audit", run=handle.id)["data"]
    assert [each["subject_id"] for each in entries if each["action"] == "grant.used"]
    assert cast.owner.start("!make test", files=MAKEFILE).pending()


def test_a_project_grant_covers_that_exact_command_with_its_files(cast):
    files = {"files": {"deploy.sh": "true", "sub/deploy.sh": "true"}}
    _, made = make_grant(cast, "sh deploy.sh", start=files)
    other = cast.teammate.finish("!sh deploy.sh", **files)
    assert other.calls[0]["grant_id"] == made["id"]
    assert lifetime_minutes(made) == 7 * 24 * 60
    for command in ("!sh deploy.sh --now", "!cd sub && sh deploy.sh", "echo >> deploy.sh\n!sh deploy.sh"):
        assert asks(other, command), command


def test_a_prefix_covers_plain_commands_without_a_new_risk(cast):
    handle, _ = make_grant(cast, "git push origin main", prefix="git push")
    expected = {
        "git push origin other": False,
        "git push --force": True,
        "git push; touch x": True,
        "git push $(id)": True,
        "git pull": True,
    }
    assert {command: asks(handle, f"!{command}") for command in expected} == expected


@pytest.mark.parametrize(
    ("command", "fields", "words"),
    [
        ("bash", {}, "bare shell or interpreter"),
        ("echo id | env python3 -i", {}, "bare shell or interpreter"),
        ("python3 -c 1", {"prefix": ["python3", "-c"]}, "an interpreter"),
        ("env make", {"prefix": "env"}, "any command at all"),
        ("make test", {"prefix": "rm"}, "must begin every command"),
        ("make test", {"scope": "once", "prefix": "make"}, "needs the scope"),
        ("make test", {"decision": "deny"}, "Only an approval"),
        ("make test", {"expires_in_seconds": 0}, "expires_in_seconds"),
    ],
)
def test_a_grant_that_is_too_wide_or_malformed_is_refused_and_the_request_stays(cast, command, fields, words):
    handle = cast.owner.start(f"!{command}")
    reply = cast.reviewer.decide(handle.pending(), **{"scope": "run", **fields})
    assert reply.status_code == 400
    assert words in reply.json()["error"]["message"]
    assert handle.pending()["decisions"] == []
    assert not cast.project.grants.exists()


def test_it_never_beats_a_forbidden_rule_and_ends_by_expiry_revocation_or_its_owners_role(cast):
    handle, made = make_grant(cast, "true")
    assert not asks(handle, "!true")
    for stricter in ({"rules": 'prefix_rule(["true"], "forbidden")'}, {"approval_policy": "never"}):
        cast.set_policy(**stricter)
        assert handle.send("!true").wait().calls[-1]["status"] == "denied"
    cast.set_policy(rehearsal=False)
    for roles, is_asking in ((["member"], True), (["reviewer"], False)):
        set_roles(user=cast.reviewer.user, project=cast.project, roles=roles, actor=SYSTEM)
        assert asks(handle, "!true") == is_asking
    assert cast.admin.http.delete(f"/api/v1/grants/{made['id']}").json()["state"] == "revoked"
    assert asks(handle, "!true")

    _, made = make_grant(cast, "true", expires_in_seconds=600)
    Grant.objects.filter(id=made["id"]).update(expires_at="2000-01-01T00:00Z")
    assert lifetime_minutes(made) == 10
    assert asks(handle, "!true")


def test_it_stops_counting_once_its_owner_lacks_a_required_second_factor(cast):
    handle, made = make_grant(cast, "true")
    page = f"/approvals/grants/{made['id']}/"
    assert "answers nothing" not in cast.admin.web.get(page).text
    cast.set_policy(rehearsal=False, require_second_factor=True)
    assert asks(handle, "!true")
    assert "answers nothing" in cast.admin.web.get(page).text


def test_it_does_not_reach_a_real_folder_or_a_wider_mode(cast):
    root = scratch_folder()
    add_root(project=cast.project, path=str(root), actor=SYSTEM)
    (root / "app").mkdir()
    make_grant(cast, "test -d app")
    direct = cast.teammate.start("!test -d app", workspace=[entry(root / "app", "direct")])
    assert direct.wait("idle", "waiting").state == "waiting"
    cast.reviewer.decide(direct.pending(), scope="run")
    assert not asks(direct.wait(), "!test -d app")

    cast.set_policy(rehearsal=False, rules='prefix_rule(["touch"], "prompt")')
    read_only = cast.owner.start("touch b", options={"sandbox_mode": "read-only"})
    cast.reviewer.decide(read_only.pending(), scope="project")
    assert not asks(read_only.wait(), "touch b")
    assert asks(cast.owner.finish("true"), "touch b")


def test_the_first_of_two_approvals_stops_counting_with_its_reviewers_role(cast):
    cast.set_policy(rehearsal=False, approvals_required=2)
    third = cast.add("third", "reviewer")
    approval = cast.owner.start("!true").pending()
    cast.reviewer.decide(approval)
    set_roles(user=cast.reviewer.user, project=cast.project, roles=["member"], actor=SYSTEM)
    assert cast.admin.decide(approval, scope="run").json()["status"] == "pending"
    assert "1 of 2 approvals" in third.web.get(f"/approvals/{approval['id']}/").text
    assert third.decide(approval, scope="run").json()["status"] == "approved"
    assert cast.project.grants.get().approver_ids == [cast.admin.user.id, third.user.id]


def test_nobody_approves_their_own_run_through_their_grant(cast):
    cast.admin.decide(cast.owner.start("!true").pending(), scope="project")
    assert cast.teammate.finish("!true").exit_codes == [0]
    assert cast.admin.start("!true").pending()


def test_it_answers_the_requests_that_already_wait_and_goes_with_its_run(cast, server):
    waiting = cast.teammate.start("!true")
    different = cast.teammate.start("!false")
    waiting.pending()
    different.pending()
    handle, made = make_grant(cast, "true")
    assert waiting.wait().calls[0]["grant_id"] == waiting.approvals[0]["grant_id"] == made["id"]
    assert different.state == "waiting"
    cast.owner.sessions.delete(handle.id)
    assert asks(waiting, "!true")
    assert not (server.data / "keys" / made["id"]).exists()


def test_two_people_make_the_narrower_of_their_grants_and_one_denial_ends_a_request(cast):
    cast.set_policy(approvals_required=1)
    handle, _ = make_grant(cast, "true")
    cast.set_policy(approvals_required=2)
    approval = handle.send("!true").pending()  # one person's grant no longer counts
    cast.reviewer.decide(approval, scope="project", prefix="true")
    assert cast.project.grants.count() == 1
    cast.admin.decide(approval, scope="run", expires_in_seconds=120)
    made = cast.reviewer.get("/grants")["data"][-1]
    assert made["scope"] == "run"
    assert made["prefix"] is None
    assert lifetime_minutes(made) == 2
    assert not asks(handle.wait(), "!true")

    approval = handle.send("!false").pending()
    cast.reviewer.decide(approval)
    assert cast.admin.decide(approval, "deny").json()["status"] == "denied"


def test_a_host_grant_outlasts_the_turn_but_not_a_deny_or_its_revocation(cast, upstream):
    cast.set_policy(network=upstream.network())
    fetch = f"curl -sS {upstream.url()}"
    handle = cast.owner.start(fetch, network="enabled")
    cast.reviewer.decide(handle.pending(), scope="run")
    [made] = cast.reviewer.get("/grants")["data"]
    assert handle.wait().send(fetch).wait().connections[-1]["grant_id"] == made["id"]
    cast.set_policy(network=upstream.network(deny=["api.test"]))
    assert handle.send(fetch).wait().exit_codes == [0, 0, 56]
    cast.set_policy(network=upstream.network())
    handle.send(f"{fetch}forever -N").wait_for_output("tick")
    cast.reviewer.http.delete(f"/api/v1/grants/{made['id']}")
    eventually(lambda: "grant has ended" in handle.connections[-1]["because"])


def test_a_prefix_does_not_cover_a_named_script_that_has_a_new_risk(cast):
    files = {"run": "#!/bin/sh\nsh $1\n", "a.sh": "echo a", "b.sh": "echo b", "wipe.sh": "rm -rf data"}
    handle = cast.owner.start("chmod +x run\n!./run a.sh\n!./run b.sh\n!./run wipe.sh", files=files)
    assert cast.reviewer.decide(handle.pending(), scope="run", prefix="./run").status_code == 200
    assert handle.pending()["action"]["command"] == "./run wipe.sh"
    assert handle.outputs[1:3] == ["a\n", "b\n"]
