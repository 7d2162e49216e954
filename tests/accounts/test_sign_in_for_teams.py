import base64
import re
import time

import pytest
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed

from apps.accounts.links import issue_link
from apps.accounts.members import create_user, set_active, set_roles
from apps.audit.log import SYSTEM
from tests.support.accessibility import serious_faults
from tests.support.browser import use_link
from tests.support.desk import settled_button

pytestmark = pytest.mark.slow


def through_provider(page, url, email, *, is_verified=True):
    page.goto(f"{url}/approvals/")
    page.get_by_role("link", name="Continue with Example ID").click()
    page.locator("[name=email]").fill(email)
    page.locator("[name=verified]").set_checked(is_verified)
    page.get_by_role("button", name="Allow").click()


def test_oidc_signs_in_only_an_active_person_with_that_verified_address(cast, visit):
    email = f"{cast.project}@example.com"
    user = create_user(name=email, project=cast.project, roles=["reviewer"], actor=SYSTEM)
    page = visit.open(f"{cast.url}/accounts/login/")
    through_provider(page, cast.url, email, is_verified=False)
    expect(page.get_by_text("did not send a verified email")).to_be_visible()
    through_provider(page, cast.url, f"other-{email}")
    expect(page.get_by_text("No active account is named")).to_be_visible()
    page.goto(f"{cast.url}/accounts/oidc/sso/login/callback/?code=made-up&state=made-up")
    expect(page.get_by_text("was cancelled, or failed")).to_be_visible()

    through_provider(page, cast.url, email.upper())
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    entries = cast.officer.get("/audit")["data"]
    assert [entry["actor"] for entry in entries if entry["action"] == "user.signed_in"] == [email]
    set_active(user=user, active=False, actor=SYSTEM)
    expect(page).to_have_url(re.compile("/accounts/login/"))
    through_provider(page, cast.url, email)
    expect(page.get_by_text("No active account is named")).to_be_visible()


def test_a_project_can_require_a_second_factor_which_no_way_in_skips(cast, server, visit):
    cast.set_policy(require_second_factor=True)
    reviewer = cast.reviewer
    approval = cast.owner.start("!true").pending()
    page = visit.open(issue_link(user=reviewer.user, issuer=None))
    use_link(page)
    reviewer.user.refresh_from_db()
    assert "second factor" in reviewer.decide(approval).json()["error"]["message"]
    assert reviewer.web.get("/runs/").status_code == 200

    page.goto(approval["url"])
    page.get_by_role("link", name="Set one up now").click()
    if "reauthenticate" in page.url:
        page.get_by_label("Password").fill("correct horse battery")
        page.get_by_role("button", name="Confirm").click()
    secret = page.locator("#secret").text_content()
    totp = TOTP(base64.b32decode(secret), 6, SHA1(), 30)
    assert serious_faults(page) == []
    page.get_by_label("code").fill(totp.generate(time.time()).decode())
    page.get_by_role("button", name="Activate").click()
    recovery_code = page.locator("#codes").text_content().split()[0]
    assert serious_faults(page) == []
    assert reviewer.web.get("/runs/").status_code == 302  # the earlier sign-in ended
    page.goto(approval["url"])
    settled_button(page).click()
    expect(page.locator("#request .verdict")).to_contain_text(f"by {reviewer.name}")

    for code in (totp.generate(time.time() + 30).decode(), recovery_code):
        page = visit.open(issue_link(user=reviewer.user, issuer=None))
        page.get_by_label("New password").fill("another horse battery")
        page.get_by_role("button", name="Set password and sign in").click()
        for typed in ("000000", code):
            page.get_by_label("Code").fill(typed)
            assert page.request.get(f"{cast.url}/runs/", max_redirects=0).status == 302
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("form[aria-busy]")).to_have_count(0)
        expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()

    server.cli("reset_second_factor", reviewer.name)
    use_link(visit.open(issue_link(user=reviewer.user, issuer=None)))


def test_removing_a_role_closes_that_persons_sockets(cast):
    person = cast.add("both", "reviewer", "operator")
    with person.socket("/ws/projects/") as theirs, cast.reviewer.socket("/ws/projects/") as anothers:
        theirs.recv(30)
        anothers.recv(30)
        set_roles(user=person.user, project=cast.project, roles=["operator"], actor=SYSTEM)
        with pytest.raises(ConnectionClosed, match="4403"):
            while True:
                theirs.recv(30)
        cast.owner.start("!true")
        assert "pending" in anothers.recv(30)
