"""A policy can let a run's owner decide chosen kinds of request."""

import html
import re

import pytest
from allauth.mfa.models import Authenticator
from playwright.sync_api import expect

from apps.accounts.members import remove_member, set_active, set_roles
from apps.approvals import gate
from apps.approvals.shapes import PinnedFiles
from apps.audit.log import SYSTEM
from apps.policy.actions import Action, ActionKind, PushedRef
from apps.policy.verdicts import Ruling, Verdict
from apps.runs.models import ItemKind
from apps.runs.writer import writing
from tests.approvals.test_grants import asks
from tests.support.desk import settled_button

EXCEPTION = "self_approval.owner_approves"
REPOSITORY = "https://forge.test/team/app.git"
LEAVING = {
    "request": Action(kind=ActionKind.REQUEST, method="POST", host="forge.test", port=443, path="/api"),
    "push": Action(
        kind=ActionKind.PUSH, repository=REPOSITORY, refs=[PushedRef(name="refs/heads/a", old=None, new="1" * 40)]
    ),
    "pull_request": Action(
        kind=ActionKind.PULL_REQUEST, repository=REPOSITORY, base="main", head="a", commit="1" * 40, title="A", body=""
    ),
}


def let_owners_decide(cast, *kinds, **fields):
    cast.set_policy(owner_approves=kinds, rehearsal=False, **fields)


def request_of_kind(handle, kind):
    """Open such a request in the run, as the gate does, with one file as its evidence."""
    with writing(handle.id) as writer:
        item = writer.add_marker(ItemKind.REQUEST)
        files = PinnedFiles(texts={"notes": "the workspace's words"})
        approval = gate.ask(writer, item, item.id, LEAVING[kind], Ruling(Verdict.ASK, "It leaves."), files)
    return handle.owner.get(f"/approvals/{approval.id}")


def awaiting(person):
    return int(re.search(r'id="pending-count"[^>]*>(\d+)<', person.web.get("/runs/").text)[1])


def exceptions_of(cast, handle, action):
    return [entry["exception"] for entry in cast.audit(handle) if entry["action"] == action]


def test_an_owner_decides_a_listed_kind_for_their_own_run_and_the_log_says_so(cast, server):
    let_owners_decide(cast, "command")
    handle = cast.owner.start("!touch ran")
    approval = handle.pending()
    assert approval["decidable"]
    assert "or the run's owner" in handle.items[-1].content[0].text
    assert "Nobody is able" not in handle.items[-1].content[0].text
    assert cast.teammate.decide(approval).status_code == 404
    assert cast.add("watcher", "member", "operator").decide(approval).status_code == 403

    assert cast.owner.decide(approval).json()["status"] == "approved"
    handle.wait()
    assert (server.workspace(handle.id) / "ran").exists()
    assert cast.reviewer.decide(handle.send("!true").pending()).status_code == 200
    assert exceptions_of(cast, handle, "approval.approved") == [EXCEPTION, None]
    assert "own owner in 90 days: 1." in html.unescape(cast.admin.web.get(f"/projects/{cast.project}/owners/").text)


def test_counts_and_bulk_denials_go_by_each_requests_kind(cast):
    let_owners_decide(cast, "push")
    handle = cast.owner.start("!true")
    command = handle.pending()
    push = request_of_kind(handle, "push")
    request_of_kind(cast.teammate.finish("true"), "push")
    assert (command["decidable"], push["decidable"]) == (False, True)
    assert awaiting(cast.owner) == 1
    assert awaiting(cast.reviewer) == 3
    assert "of the kind 'command'" in cast.owner.decide(command).json()["error"]["message"]

    reply = cast.owner.web.post("/approvals/deny/", data={"ids": f"{command['id']} {push['id']}"})
    assert "1 of 2 were denied" in reply.text
    assert [each["status"] for each in handle.approvals] == ["pending", "denied"]
    assert exceptions_of(cast, handle, "approval.denied") == [EXCEPTION]
    assert awaiting(cast.owner) == 0


def test_a_service_account_never_decides_for_its_own_run(cast):
    let_owners_decide(cast, "command")
    robot = cast.add("robot", "member", is_service=True)
    approval = robot.start("!true").pending()
    assert not approval["decidable"]
    assert robot.decide(approval).status_code == 403


def test_an_owner_is_one_of_the_people_that_the_policy_needs(cast):
    let_owners_decide(cast, "command", approvals_required=2)
    handle = cast.owner.start("!true")
    assert not handle.pending()["decidable"]
    reviewer = cast.reviewer
    assert handle.pending()["decidable"]
    assert cast.owner.decide(handle.pending()).json()["status"] == "pending"
    assert cast.owner.decide(handle.pending()).status_code == 409
    assert awaiting(cast.owner) == 0
    assert reviewer.decide(handle.pending()).json()["status"] == "approved"
    assert exceptions_of(cast, handle, "approval.partly_approved") == [EXCEPTION]


ENDINGS = {
    "the kind is taken away": lambda cast: let_owners_decide(cast, approvals_required=2),
    "they are removed": lambda cast: remove_member(user=cast.owner.user, project=cast.project, actor=SYSTEM),
    "they are deactivated": lambda cast: set_active(user=cast.owner.user, active=False, actor=SYSTEM),
    "they lose the role": lambda cast: set_roles(
        user=cast.owner.user, project=cast.project, roles=["operator"], actor=SYSTEM
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_owners_approval_stops_counting_once_they_could_not_give_it(cast, ending):
    let_owners_decide(cast, "command", approvals_required=2)
    reviewer = cast.reviewer
    approval = cast.owner.start("!true").pending()
    assert cast.owner.decide(approval).status_code == 200
    ENDINGS[ending](cast)
    reply = reviewer.decide(approval).json()
    assert reply["status"] == "pending"
    assert not reply["decidable"]


def test_an_owner_needs_the_second_factor_that_reviewers_need(cast):
    let_owners_decide(cast, "command", require_second_factor=True)
    approval = cast.owner.start("!true").pending()
    assert "requires a second factor" in cast.owner.decide(approval).json()["error"]["message"]
    factor = Authenticator.objects.create(user=cast.owner.user, type=Authenticator.Type.TOTP, data={})
    assert "Make a new one on the Tokens page" in cast.owner.decide(approval).json()["error"]["message"]
    cast.owner.user.tokens.update(second_factor=factor)
    assert cast.owner.decide(approval).status_code == 200


@pytest.mark.parametrize("who", ["owner", "admin"])
def test_an_owners_grant_is_for_their_run_and_lasts_only_while_the_kind_is_listed(cast, who):
    let_owners_decide(cast, "command")
    owner = getattr(cast, who)
    handle = owner.start("!true")
    assert owner.decide(handle.pending(), scope="project").status_code == 403
    assert owner.decide(handle.pending(), scope="run").status_code == 200
    assert not asks(handle.wait(), "!true")
    assert exceptions_of(cast, handle, "grant.used") == [EXCEPTION]
    assert owner.start("!true").pending()
    [grant] = owner.get("/grants")["data"]
    assert not grant["is_dormant"]
    assert cast.teammate.get("/grants")["data"] == []

    let_owners_decide(cast, "push")
    assert asks(handle, "!true")
    assert owner.get(f"/grants/{grant['id']}")["is_dormant"]
    assert "Revoke" in owner.web.get(f"/approvals/grants/{grant['id']}/").text
    assert owner.http.delete(f"/api/v1/grants/{grant['id']}").json()["state"] == "revoked"


def test_the_list_does_not_revive_a_former_reviewers_grant_for_the_project(cast):
    let_owners_decide(cast, "command")
    former = cast.add("former", "member", "reviewer")
    assert former.decide(cast.owner.start("!true").pending(), scope="project").status_code == 200
    set_roles(user=former.user, project=cast.project, roles=["member"], actor=SYSTEM)
    assert former.start("!true").pending()


@pytest.mark.parametrize("kind", ["push", "pull_request", "request"])
def test_with_artifact_review_what_carries_files_out_needs_export_listed_too(cast, kind):
    let_owners_decide(cast, kind, artifact_review=True)
    handle = cast.owner.finish("true")
    approval = request_of_kind(handle, kind)
    assert approval["files"] == {}
    assert not approval["decidable"]
    assert awaiting(cast.owner) == 0
    assert "artifact review is on" in cast.owner.decide(approval).json()["error"]["message"]
    assert cast.owner.http.get(f"/api/v1/runs/{handle.id}/patch").status_code == 403

    let_owners_decide(cast, kind, "export", artifact_review=True)
    assert cast.owner.get(f"/approvals/{approval['id']}")["files"] == {"notes": "the workspace's words"}
    assert cast.owner.decide(approval).json()["status"] == "approved"


def test_an_owner_who_decides_exports_reads_the_file_and_releases_it(cast):
    let_owners_decide(cast, "export", artifact_review=True)
    handle = cast.owner.finish("echo words > outputs/report.txt")
    approval = handle.pending()
    assert cast.owner.http.get(f"/api/v1/approvals/{approval['id']}/file").text == "words\n"
    assert cast.owner.decide(approval).status_code == 200
    artifacts = cast.owner.sessions.artifacts
    assert artifacts.content(artifacts.list(handle.id).data[0].id, session_id=handle.id).text == "words\n"


@pytest.mark.parametrize("path", ["/runs/{run_id}/", "/approvals/{id}/", "/approvals/"])
def test_an_owner_approves_on_each_page(cast, visit, path):
    let_owners_decide(cast, "command")
    handle = cast.owner.start("!true")
    page = visit(cast.owner, path.format(**handle.pending()))
    expect(page.get_by_text("This is your own run, and the audit log will say so.")).to_be_visible()
    expect(page.locator("select[name=scope] option")).to_have_text(["Just this once", "For this run"])
    settled_button(page).click()
    expect(page.locator("#pending-count")).to_be_hidden()
    assert handle.wait("idle").exit_codes == [0]
