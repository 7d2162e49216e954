import html
import re
from datetime import timedelta

import httpx2
import pytest
from django.utils import timezone
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed

from apps.accounts.members import add_roles
from apps.accounts.models import ApiToken, SignInLink
from apps.accounts.sessions import delete_expired_sessions
from apps.audit.log import SYSTEM
from tests.support.browser import use_link
from tests.support.cast import CSRF_SECRET
from tests.support.clients import Caller

PASSWORD = "correct horse battery"


def signed_out(cast):
    return httpx2.Client(
        base_url=cast.url, cookies={"csrftoken": CSRF_SECRET}, headers={"X-CSRFToken": CSRF_SECRET}, timeout=60
    )


def shown_secret(reply):
    page = httpx2.get(reply.next_request.url, headers={"Cookie": reply.request.headers["Cookie"]})
    return html.unescape(re.search(r'id="secret">([^<]+)', page.text)[1])


def manage(cast, person, **data):
    return cast.admin.web.post(f"/projects/{cast.project}/people/{person.user.id}/", data=data)


def test_an_invited_person_sets_a_password_by_link_and_then_signs_in_with_it(cast, visit):
    name = f"invited-{cast.project}"
    page = visit(cast.admin, f"/projects/{cast.project}/people/")
    page.get_by_label("Name").fill(name)
    page.get_by_label("reviewer:").check()
    page.get_by_role("button", name="Add").click()
    link = page.locator("#secret").inner_text()

    invited = visit.open(link)
    use_link(invited, PASSWORD)
    expect(visit.open(link).get_by_text("already used")).to_be_visible()
    invited.locator(".menu summary").click()
    invited.get_by_role("button", name="Sign out").click()
    invited.get_by_label("Username").fill(name)
    invited.get_by_label("Password").fill(PASSWORD)
    invited.get_by_role("button", name="Sign in").click()
    invited.get_by_role("link", name="Projects").click()
    expect(invited.get_by_text("member, reviewer")).to_be_visible()


def test_a_reset_link_survives_a_weak_password_ends_old_sign_ins_and_expires(cast):
    assert cast.owner.web.get("/runs/").status_code == 200
    link = shown_secret(manage(cast, cast.owner, action="link"))
    assert "too common" in signed_out(cast).post(link, data={"password": "password123"}).text
    assert signed_out(cast).post(link, data={"password": PASSWORD}).status_code == 302
    assert cast.owner.web.get("/runs/").status_code == 302

    link = shown_secret(manage(cast, cast.owner, action="link"))
    SignInLink.objects.filter(user=cast.owner.user).update(expires_at=timezone.now())
    assert signed_out(cast).get(link).status_code == 404


def test_a_person_changes_their_own_password(cast, server):
    name = f"cli-{cast.project}"
    server.cli(
        "add_user",
        name,
        "--role",
        "member",
        "--project",
        cast.project.slug,
        "--password-stdin",
        stdin="first\n",
    )
    web = signed_out(cast)
    assert web.post("/accounts/login/", data={"login": name, "password": "first"}).status_code == 302
    web.headers["X-CSRFToken"] = web.cookies.get("csrftoken", domain="127.0.0.1")
    web.cookies.delete("csrftoken", domain="")
    change = {"oldpassword": "first", "password1": PASSWORD, "password2": PASSWORD}
    assert "successfully changed" in web.post("/accounts/password/change/", data=change, follow_redirects=True).text
    assert signed_out(cast).post("/accounts/login/", data={"login": name, "password": PASSWORD}).status_code == 302


def test_an_admin_cannot_take_over_an_account_that_reaches_further_than_they_do(cast):
    link = shown_secret(manage(cast, cast.owner, action="link"))
    add_roles(user=cast.owner.user, project=cast.outsider.user.memberships.get().project, roles=["admin"], actor=SYSTEM)
    assert signed_out(cast).get(link).status_code == 404
    assert [manage(cast, cast.owner, action=action).status_code for action in ("link", "deactivate")] == [403, 403]
    assert manage(cast, cast.owner, action="remove").status_code == 302


def test_there_is_no_sign_up_and_guessing_is_rate_limited(cast):
    assert signed_out(cast).get("/accounts/signup/").status_code == 404
    cast.owner.user.set_password(PASSWORD)
    cast.owner.user.save()

    def attempt(password):
        return signed_out(cast).post("/accounts/login/", data={"login": cast.owner.name, "password": password})

    assert attempt(PASSWORD).status_code == 302
    assert all("not correct" in attempt("a wrong guess").text for _ in range(5))
    assert "Too many failed login attempts" in attempt(PASSWORD).text


def test_deactivating_ends_pages_tokens_sockets_and_streams_for_good(cast):
    handle = cast.owner.finish("true")
    reviewer = cast.reviewer
    events = reviewer.sessions.events.stream(handle.id)
    with reviewer.socket(f"/ws/runs/{handle.id}/") as socket:
        socket.recv(30)
        manage(cast, reviewer, action="deactivate")
        handle.send("echo afterwards")
        with pytest.raises(ConnectionClosed):
            socket.recv(30)
    assert [event.type for event in events] == ["error"]
    for action in ("deactivate", "reactivate"):
        manage(cast, reviewer, action=action)
        assert (reviewer.web.get("/runs/").status_code, reviewer.http.get("/api/v1/runs").status_code) == (302, 401)


def test_a_changed_role_applies_at_once(cast):
    url = f"/api/v1/runs/{cast.owner.start(None).id}"
    assert cast.teammate.http.get(url).status_code == 404
    manage(cast, cast.teammate, action="roles", roles=["operator"])
    assert cast.teammate.http.get(url).status_code == 200
    manage(cast, cast.teammate, action="remove")
    assert cast.teammate.http.get(url).status_code == 401


@pytest.mark.parametrize(
    "change", [{"action": "remove"}, {"action": "deactivate"}, {"action": "roles", "roles": "member"}]
)
def test_a_project_keeps_its_last_admin(cast, change):
    reply = manage(cast, cast.admin, **change)
    assert reply.status_code == 409
    assert "last admin" in reply.text


def test_a_service_account_gets_a_hashed_token_that_records_its_use_and_expires(cast, server):
    people = f"/projects/{cast.project}/people/"
    name = f"app-{cast.project}"
    assert (
        "never decides" in cast.admin.web.post(people, data={"name": name, "kind": "service", "roles": "reviewer"}).text
    )
    cast.admin.web.post(people, data={"name": name, "kind": "service", "roles": "member"})
    secret = shown_secret(
        cast.admin.web.post("/tokens/", data={"label": "ci", "holder": f"{name} in {cast.project}", "days": 7})
    )
    token = ApiToken.objects.get(user__username=name)
    assert token.last_used_at is None
    assert token.expires_at - token.created_at > timedelta(days=6)

    app = Caller(cast.url, secret)
    assert app.get(f"/runs/{app.start(None).id}")["owner"] == name
    token.refresh_from_db()
    assert token.last_used_at
    assert server.files_containing(secret) == []
    ApiToken.objects.filter(id=token.id).update(expires_at=timezone.now())
    assert "expired" in app.http.get("/api/v1/runs").json()["error"]["message"]


def test_an_admin_can_revoke_but_not_make_a_persons_token(cast):
    data = {"label": "x", "holder": f"{cast.reviewer.name} in {cast.project}", "days": 7}
    assert cast.admin.web.post("/tokens/", data=data).status_code == 400
    cast.admin.web.post(f"/tokens/{cast.reviewer.user.tokens.get().id}/revoke/")
    assert "revoked" in cast.reviewer.http.get("/api/v1/runs").json()["error"]["message"]


def test_a_token_reaches_only_its_own_project(cast):
    elsewhere = cast.outsider.start(None)
    add_roles(user=cast.owner.user, project=cast.outsider.user.memberships.get().project, roles=["admin"], actor=SYSTEM)
    assert cast.owner.web.get(f"/runs/{elsewhere.id}/").status_code == 200
    assert cast.owner.http.get(f"/api/v1/runs/{elsewhere.id}").status_code == 404


def test_the_first_admins_link_is_dead_once_an_admin_exists(cast, server):
    cast.add("first", "admin")
    assert signed_out(cast).post(server.first_link, data={"username": "late", "password": PASSWORD}).status_code == 404


def test_housekeeping_deletes_only_the_sign_ins_that_have_lapsed(cast, server):
    server.sql("INSERT INTO django_session VALUES ('lapsed', '', now() - interval '1 day')")
    assert cast.owner.web.get("/runs/").status_code == 200
    delete_expired_sessions()
    assert not server.sql("SELECT 1 FROM django_session WHERE session_key = 'lapsed'")
    assert cast.owner.web.get("/runs/").status_code == 200
