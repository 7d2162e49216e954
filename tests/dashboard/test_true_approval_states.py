"""What the pages say of requests and grants is what is so."""

import html
import re

import pytest
from playwright.sync_api import expect

from apps.approvals.models import Approval, Evidence
from tests.support.desk import approve_button, asking, delete, expire, settled_button
from tests.support.installation import eventually
from tests.support.model_server import escalate, run

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def without_rehearsals(cast):
    cast.set_policy(rehearsal=False)


def page_text(person, path):
    reply = person.web.get(path)
    assert reply.status_code == 200
    return html.unescape(reply.text)


def form_of(person, approval):
    """Return the hidden fields of the request's form, as the page draws it now."""
    page = page_text(person, f"/approvals/{approval['id']}/")
    return dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page))


def send(person, approval, fields, decision="approve"):
    return person.web.post(f"/approvals/{approval['id']}/decision/", data={**fields, "decision": decision})


def test_an_approval_from_a_page_must_name_the_risks_and_the_rehearsal_that_are_current(cast):
    cast.set_policy(rehearsal=True)
    handle = cast.owner.start("!echo rehearsed")
    approval = handle.rehearsed()
    assert send(cast.reviewer, approval, {"digest": approval["digest"]}).status_code == 409

    before = form_of(cast.reviewer, approval)
    evidence = Evidence.objects.get(approval_id=approval["id"])
    evidence.rehearsal = evidence.rehearsal.model_copy(update={"output": "Something else"})
    evidence.save()
    reply = send(cast.reviewer, approval, before)
    assert reply.status_code == 409
    assert "rehearsal" in reply.text

    before = form_of(cast.reviewer, approval)
    stored = Approval.objects.get(id=approval["id"])
    stored.risks = ["Deletes files"]
    stored.save(update_fields=["sealed_risks"])
    assert send(cast.reviewer, approval, before).status_code == 409
    assert handle.pending()["decisions"] == []

    assert send(cast.reviewer, approval, form_of(cast.reviewer, approval)).status_code == 302
    assert handle.wait().exit_codes == [0]


def test_decided_shows_the_exit_code_of_a_command_that_fails_in_the_middle_of_a_turn(cast, server, model, visit):
    failing = escalate("until [ -e go ]; do sleep 0.1; done; exit 3", yield_time_ms=30_000)
    handle = cast.owner.start(model=model.script(failing, *[run("sleep 600", yield_time_ms=30_000)] * 3))
    cast.reviewer.decide(handle.pending())
    page = visit(cast.reviewer, "/approvals/?show=closed")
    expect(page.locator(".cause")).to_contain_text("Running")
    page.wait_for_load_state("networkidle")
    (server.workspace(handle.id) / "go").touch()
    expect(page.locator(".cause")).to_contain_text("exit 3")
    assert handle.state == "running"


def test_decided_follows_an_approved_command_through_a_pause(cast, visit):
    cast.set_policy(rehearsal=False)
    handle = cast.owner.start("!echo started; sleep 600")
    cast.reviewer.decide(handle.pending())
    handle.wait_for_output("started")
    page = visit(cast.reviewer, "/approvals/?show=closed")
    page.wait_for_load_state("networkidle")
    for action, shown in (("pause", "Paused"), ("resume", "Running")):
        cast.operator.post(f"/runs/{handle.id}/{action}").raise_for_status()
        expect(page.locator(".cause .badge")).to_have_text(shown)


@pytest.mark.parametrize("remove", [delete, lambda cast, handle: cast.officer.erase(handle, until="running")])
def test_the_request_of_a_deleted_run_leaves_the_pages_that_show_it(cast, visit, remove):
    [handle] = asking(cast, "echo private")
    pages = [visit(cast.reviewer, path) for path in ("/approvals/", f"/approvals/{handle.pending()['id']}/")]
    remove(cast, handle)
    expect(pages[0].locator("#queue li")).to_have_text("No longer listed")  # it is fetched apart from the request
    for page in pages:
        expect(page.get_by_text("This request is gone")).to_be_visible()
        expect(approve_button(page)).to_have_count(0)
        assert "private" not in page.content()


def test_a_run_that_is_deleted_in_the_middle_of_a_refresh_leaves_the_queue_too(cast, visit):
    [handle] = asking(cast, "echo private")
    page = visit(cast.reviewer, "/approvals/")
    held = []
    page.route("**/pane/*", lambda route: held.append(route), times=1)
    asking(cast, "true")
    # The held refresh may be this request's or an earlier one. Either has fetched the queue by now.
    eventually(lambda: page.title() and held)  # Playwright runs a route's handler only during a call
    delete(cast, handle)
    expect(page.locator("#queue")).to_contain_text("echo private")
    held[0].continue_()
    expect(page.locator("#queue li").first).to_have_text("No longer listed")
    expect(page.get_by_text("This request is gone")).to_be_visible()
    assert "private" not in page.content()


def test_two_approvals_of_different_reach_are_explained_and_recorded_as_the_narrower(cast, visit):
    cast.set_policy(rehearsal=False, approvals_required=2)
    handle, _ = asking(cast, "true", "false")
    approval = handle.pending()
    page = visit(cast.admin, "/approvals/")
    cast.reviewer.decide(approval, scope="project")
    expect(page.locator("#request .verdict")).to_contain_text("The narrowest choice applies")
    settled_button(page).click()
    expect(page.locator("#request .verdict")).to_contain_text("No grant was made")
    expect(page.locator("#queue li").first).to_contain_text("Approved")
    expect(page.locator(".subject")).to_have_text("true")
    assert not cast.project.grants.exists()
    assert "No grant was made" in page_text(cast.admin, "/approvals/?show=closed")


def test_the_audit_log_has_the_reach_that_applied(cast):
    cast.set_policy(rehearsal=False, approvals_required=2)
    [handle] = asking(cast, "true")
    approval = handle.pending()
    cast.reviewer.decide(approval)
    cast.admin.decide(approval, scope="project")
    [entry] = [each for each in cast.audit(handle) if each["action"] == "approval.approved"]
    assert entry["details"]["scope"] == "once"
    assert entry["details"]["chosen_scope"] == "project"


def test_a_grant_that_answers_nothing_is_not_called_active(cast):
    [handle] = asking(cast, "true")
    cast.reviewer.decide(handle.pending(), scope="project")
    grant_id = cast.project.grants.get().id
    for needed, is_dormant in ((2, True), (1, False)):
        cast.set_policy(approvals_required=needed)
        for path in ("/approvals/grants/", f"/approvals/grants/{grant_id}/"):
            assert ("</svg>Dormant" in page_text(cast.admin, path)) == is_dormant
        assert cast.admin.get(f"/grants/{grant_id}")["is_dormant"] == is_dormant


def test_a_request_that_has_enough_approvals_for_a_lowered_policy_runs(cast):
    cast.set_policy(rehearsal=False, approvals_required=2)
    approved, untouched = asking(cast, "true", "false")
    cast.reviewer.decide(approved.pending(), scope="run")
    cast.set_policy(rehearsal=False, approvals_required=1)
    assert approved.wait().exit_codes == [0]
    assert cast.project.grants.get().approver_ids == [cast.reviewer.user.id]
    assert untouched.state == "waiting"


def test_a_card_on_the_runs_page_follows_the_policy(cast, visit):
    cast.add("third", "reviewer")
    [handle] = asking(cast, "true")
    page = visit(cast.reviewer, f"/runs/{handle.id}/")
    page.get_by_label("Reason").fill("Kept")
    cast.set_policy(rehearsal=False, approvals_required=2)
    expect(page.get_by_text("0 of 2 approvals")).to_be_visible()
    expect(page.get_by_label("Reason")).to_have_value("Kept")


def test_a_request_that_expires_with_one_of_two_approvals_does_not_say_that_nobody_decided(cast):
    cast.set_policy(rehearsal=False, approvals_required=2)
    [handle] = asking(cast, "true")
    approval = handle.pending()
    cast.reviewer.decide(approval)
    expire(cast, handle)
    eventually(lambda: handle.approvals[0]["status"] == "expired")
    assert "Too few approved in time" in page_text(cast.reviewer, f"/approvals/{approval['id']}/")
    row = page_text(cast.admin, f"/approvals/queue/?keep={approval['id']}")
    assert "Expired" in row
    assert cast.reviewer.name not in row


def test_a_member_sees_what_the_grant_that_answered_their_run_covers_and_nothing_of_other_runs(cast):
    [origin] = asking(cast, "git init -q private")
    approval = origin.pending()
    cast.reviewer.decide(approval, scope="project", prefix="git init")
    path = f"/approvals/grants/{cast.project.grants.get().id}/"
    other = cast.owner.finish("!git init -q other")
    assert cast.teammate.web.get(path).status_code == 404

    own = cast.teammate.finish("!git init -q own")
    assert path in own.page
    page = page_text(cast.teammate, path)
    assert "git init …" in page
    assert own.id in page
    assert [each for each in ("private", origin.id, other.id, approval["id"], "Revoke") if each in page] == []
    assert cast.teammate.web.post(path).status_code == 404
