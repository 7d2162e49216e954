import base64
import secrets

import pytest
from playwright.sync_api import expect

from tests.support.desk import settled_button

pytestmark = pytest.mark.slow
EVERYWHERE = "{ env; cat /proc/[0-9]*/environ; grep -rI '' /etc /run /opt /home /workspace; } > /tmp/all"


def test_a_held_request_is_approved_in_the_browser_and_only_the_host_sees_the_secret(cast, server, upstream, visit):
    secret = f"tok-{secrets.token_hex(16)}"
    cast.set_policy(network=upstream.network())
    admin = visit(cast.admin, f"/projects/{cast.project}/vaults/")
    admin.get_by_label("Name").fill("Deployment")
    admin.get_by_role("button", name="Create vault").click()
    expect(admin.get_by_role("heading", name="New credential")).to_be_visible()
    for label, text in {
        "Name": "Deploy token",
        "Variable": "TOKEN",
        "Value": secret,
        "Hosts": f" API.test.:{upstream.port} ",
    }.items():
        admin.get_by_label(label, exact=True).fill(text)
    admin.get_by_label(cast.admin.name).uncheck()
    admin.get_by_label("Every member").check()
    admin.get_by_role("button", name="Add credential").click()
    expect(admin.get_by_role("link", name="Deploy token")).to_be_visible()

    inbox, owner = visit(cast.reviewer, "/approvals/"), visit(cast.owner, "/runs/new/")
    fetch = f'curl -sS -H "Authorization: Bearer $TOKEN" {upstream.url(path="/echo/plain")} | tee outputs/reply'
    owner.get_by_label("Task").fill(f"{fetch}\n{EVERYWHERE}; cp /tmp/all everything")
    owner.get_by_label("Model").fill("playbook")
    owner.get_by_label("Network after setup").select_option("enabled")
    owner.get_by_label("Deployment").check()
    owner.get_by_role("button", name="Start run").click()

    expect(inbox.locator(".subject")).to_have_text(upstream.entry())
    assert upstream.requests == []
    settled_button(inbox).click()
    expect(owner.get_by_text("Turn completed")).to_be_visible()
    assert [seen.headers["Authorization"] for seen in upstream.requests] == [f"Bearer {secret}"]

    run_id = owner.url.split("/")[-2]
    assert "sandgate_placeholder_" in (server.workspace(run_id) / "everything").read_text(errors="replace")
    texts = [owner.content(), inbox.content(), cast.admin.web.get("/audit/").text]
    for tab, shows in (
        ("Network", f"Approved by {cast.reviewer.name}"),
        ("Files", "everything"),
        ("Changes", "1 file added"),
    ):
        owner.get_by_role("link", name=tab, exact=True).click()
        expect(owner.locator("main")).to_contain_text(shows)
        texts.append(owner.content())
    admin.get_by_role("link", name="Deploy token").click()
    expect(admin.get_by_text("1 request", exact=True)).to_be_visible()
    for form in (secret, base64.b64encode(f"Bearer {secret}".encode()).decode()):
        assert not any(form in text for text in [*texts, admin.content()]) and server.files_containing(form) == []
