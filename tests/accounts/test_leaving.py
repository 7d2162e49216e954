"""What ends when someone leaves a project, and that it stays ended."""

import pytest
from playwright.sync_api import expect

from apps.accounts.links import issue_link, set_password
from apps.accounts.members import add_roles, find_user
from apps.accounts.models import Membership
from apps.audit.log import SYSTEM
from apps.audit.models import Entry
from tests.accounts.test_people import PASSWORD, manage, shown_secret, signed_out
from tests.policy.test_in_runs import put
from tests.releases.pages import Pages
from tests.support.clients import Caller
from tests.support.installation import Installation
from tests.ways_in.test_previews import fetch, serving

ENDINGS = [{"action": "remove"}, {"action": "deactivate"}, {"action": "roles", "roles": "member"}]


def add(cast, name, role="member"):
    form = {"name": name, "kind": "person", "roles": role}
    return cast.admin.web.post(f"/projects/{cast.project}/people/", data=form)


def undo(cast, person, ending, role):
    if ending["action"] == "deactivate":
        manage(cast, person, action="reactivate")
    else:
        add(cast, person.name, role)


def sign_in(cast, person):
    return signed_out(cast).post("/accounts/login/", data={"login": person.name, "password": PASSWORD})


@pytest.mark.slow
def test_removing_the_only_other_person_lets_the_admin_decide_alone_and_leaves_a_trace():
    with Installation() as sandgate:
        admin = Caller.from_command_line(sandgate, "admin", "admin")
        sandgate.cli("add_user", "other", "--role", "reviewer")
        [(other_id,)] = sandgate.sql("SELECT id FROM accounts_user WHERE username = 'other'")
        pages = Pages(sandgate.url)
        other_page = f"/projects/default/people/{other_id}/"
        pages.submit(sandgate.cli("login_link", "admin"), password=PASSWORD)
        approval = admin.start("!true").pending()
        assert admin.decide(approval).status_code == 403
        warning = pages.http.get(other_page).text

        pages.submit(other_page, action="remove")
        assert admin.decide(approval).status_code == 200
        assert "decide for your own runs" in warning
        assert "only person" in pages.http.get("/projects/default/people/").text

        sandgate.cli("add_user", "other", "--role", "reviewer")
        assert admin.decide(admin.start("!true").pending()).status_code == 403
        flagged = [each["action"] for each in admin.get("/audit", limit=100)["data"] if each["exception"]]
        assert sorted(flagged) == ["approval.approved", "user.left_alone"]
        assert "Approved by the run&#x27;s own owner in 90 days: 1." in pages.http.get("/projects/default/owners/").text


@pytest.mark.slow
def test_someone_in_no_project_cannot_sign_in_and_can_be_seen_and_deactivated(cast, visit):
    person = cast.teammate
    set_password(user=person.user, password=PASSWORD, actor=SYSTEM)
    assert person.web.get("/runs/").status_code == 200
    manage(cast, person, action="remove")
    assert person.web.get("/runs/").status_code == 302
    assert "in no project" in sign_in(cast, person).text

    elsewhere = f"/projects/{cast.outsider.user.memberships.get().project}/people/"
    assert person.name not in cast.outsider.web.get(elsewhere).text
    assert cast.outsider.web.post(f"{elsewhere}{person.user.id}/", data={"action": "deactivate"}).status_code == 404

    page = visit(cast.admin, f"/projects/{cast.project}/people/")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("link", name=f"Manage {person.name}").click()
    page.get_by_role("button", name="Deactivate").click()
    expect(page.locator("#removed")).to_contain_text("Deactivated")
    assert Entry.objects.filter(project_id=cast.project.id, action="user.deactivated").count() == 1
    add(cast, person.name)
    assert "is deactivated" in cast.admin.web.get(f"/projects/{cast.project}/people/").text

    manage(cast, person, action="reactivate")
    assert sign_in(cast, person).status_code == 302
    assert person.web.get("/runs/").status_code == 302
    assert person.http.get("/api/v1/runs").status_code == 401


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_project_that_requires_a_second_admin_keeps_two(cast, ending):
    second = cast.add("second", "admin")
    third = cast.add("third", "admin")
    assert put(cast, require_second_admin=True).status_code == 200
    assert manage(cast, third, **ending).status_code == 302

    refused = manage(cast, second, **ending)
    assert refused.status_code == 409
    assert "requires a second admin" in refused.text

    decision = f"/projects/{cast.project}/policy/proposals/{put(cast).json()['id']}/decision"
    assert second.post(decision, decision="approve").status_code == 200
    assert manage(cast, second, **ending).status_code == 302
    assert "Add a second admin" in put(cast, require_second_admin=True).text


def test_the_proposal_of_someone_who_is_no_longer_an_admin_cannot_pass(cast):
    second = cast.add("second", "admin")
    third = cast.add("third", "admin")
    put(cast, require_second_admin=True)
    path = f"/projects/{cast.project}/policy"
    proposal = third.http.put(f"/api/v1{path}", json={}).json()
    manage(cast, third, action="remove")
    refused = second.post(f"{path}/proposals/{proposal['id']}/decision", decision="approve")
    assert "no longer an admin" in refused.text
    assert cast.admin.get(path)["require_second_admin"]


def test_an_invitation_stays_dead_when_the_name_is_added_again(cast):
    name = f"invited-{cast.project}"
    first = shown_secret(add(cast, name))
    user = find_user(name)
    cast.admin.web.post(f"/projects/{cast.project}/people/{user.id}/", data={"action": "remove"})
    added_again = add(cast, name)
    assert signed_out(cast).get(first).status_code == 404
    assert signed_out(cast).post(shown_secret(added_again), data={"password": PASSWORD}).status_code == 302


def test_a_removed_service_account_can_be_added_again_without_its_tokens(cast):
    service = cast.add("app", "member", is_service=True)
    manage(cast, service, action="remove")
    form = {"name": service.name, "kind": "service", "roles": "member"}
    assert cast.admin.web.post(f"/projects/{cast.project}/people/", data=form).status_code == 302
    assert service.http.get("/api/v1/runs").status_code == 401


def test_a_link_from_the_command_line_dies_when_its_person_is_removed(cast):
    link = issue_link(user=cast.teammate.user, issuer=None)
    assert signed_out(cast).get(link).status_code == 200
    manage(cast, cast.teammate, action="remove")
    assert signed_out(cast).get(link).status_code == 404
    add(cast, cast.teammate.name)
    assert signed_out(cast).get(link).status_code == 404


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_link_stays_dead_when_its_issuer_is_an_admin_again(cast, ending):
    issuer = cast.add("issuer", "admin")
    link = issue_link(user=cast.teammate.user, issuer=issuer.user)
    assert signed_out(cast).get(link).status_code == 200
    manage(cast, issuer, **ending)
    undo(cast, issuer, ending, "admin")
    assert signed_out(cast).get(link).status_code == 404


def test_a_link_that_was_dead_before_an_upgrade_stays_dead(cast):
    link = issue_link(user=cast.teammate.user, issuer=cast.admin.user)
    Membership.objects.filter(user=cast.teammate.user).delete()  # 0.1.0 left the link's row
    add_roles(user=cast.teammate.user, project=cast.project, roles=["member"], actor=SYSTEM)
    assert signed_out(cast).get(link).status_code == 404


def test_setting_a_password_ends_an_unused_link(cast):
    link = issue_link(user=cast.teammate.user, issuer=cast.admin.user)
    set_password(user=cast.teammate.user, password=PASSWORD, actor=cast.teammate.user)
    assert signed_out(cast).get(link).status_code == 404


def test_a_preview_link_stays_dead_when_its_person_has_access_again(cast):
    handle = serving(cast)
    cast.owner.post(f"/runs/{handle.id}/previews", port=8080)
    cast.reviewer.decide(handle.pending())
    for number, ending in enumerate(ENDINGS):
        viewer = cast.add(f"viewer{number}", "operator")
        link = viewer.get(f"/runs/{handle.id}/previews")["data"][0]["url"]
        assert fetch(link, "/x").status_code != 403
        manage(cast, viewer, **ending)
        undo(cast, viewer, ending, "operator")
        assert fetch(link, "/x").status_code == 403
