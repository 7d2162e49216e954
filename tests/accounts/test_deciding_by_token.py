"""Where a second factor is required, only a token that was made behind it decides."""

import pytest

from tests.accounts.test_people import PASSWORD, shown_secret
from tests.releases.pages import Pages
from tests.support.clients import Caller


def with_second_factor(server, person):
    pages = Pages(server.url)
    pages.submit(server.cli("login_link", person.name), password=PASSWORD)
    pages.add_second_factor(PASSWORD)
    return pages


def token_from(pages, cast, person):
    form = {"label": "page", "holder": f"{person.name} in {cast.project}", "days": 7}
    headers = {"X-CSRFToken": pages.http.cookies["csrftoken"]}
    return Caller(cast.url, shown_secret(pages.http.post("/tokens/", data=form, headers=headers)))


@pytest.mark.slow
def test_only_a_token_that_was_made_behind_the_present_second_factor_decides(cast, server):
    cast.set_policy(require_second_factor=True)
    reviewer = cast.reviewer
    handle = cast.owner.start("!true")
    approval = handle.pending()
    pages = with_second_factor(server, reviewer)
    printed = server.run("add_token", reviewer.name)
    for token in (reviewer, Caller(cast.url, printed.stdout.strip())):
        refused = token.decide(approval)
        assert refused.status_code == 403
        assert "Make a new one on the Tokens page" in refused.json()["error"]["message"]
    assert handle.pending()["id"] == approval["id"]
    assert "can't decide" in printed.stderr

    behind = token_from(pages, cast, reviewer)
    assert pages.http.get("/tokens/").text.count("Can't decide") == 2
    assert behind.decide(approval).status_code == 200

    server.cli("reset_second_factor", reviewer.name)
    with_second_factor(server, reviewer)
    assert behind.decide(cast.owner.start("!true").pending()).status_code == 403


def test_a_token_that_cannot_decide_cannot_lift_the_requirement(cast, server):
    path = f"/api/v1/projects/{cast.project}/policy"
    assert cast.admin.http.put(path, json={"require_second_factor": True}).status_code == 200
    assert cast.admin.http.put(path, json={"require_second_factor": True, "rehearsal": False}).status_code == 200
    assert cast.admin.http.put(path, json={}).status_code == 403

    second = cast.add("second", "admin")
    cast.set_policy(require_second_factor=True, require_second_admin=True)
    behind = token_from(with_second_factor(server, cast.admin), cast, cast.admin)
    proposal = behind.http.put(path, json={}).json()
    seconded = second.http.post(f"{path}/proposals/{proposal['id']}/decision", json={"decision": "approve"})
    assert seconded.status_code == 403
    assert second.http.get(path).json()["require_second_factor"]
