import re
from datetime import UTC, datetime

from playwright.sync_api import expect

from tests.support.history import History


def titles(person, **filters):
    return re.findall(r'<a id="link-[^>]+>([^<]+)', person.web.get("/runs/", params=filters).text)


def test_filters(cast):
    cast.owner.finish("# Älter report", metadata={"ticket": "ENG-1"})
    history = History()
    history.add_run(project=cast.project, owner=cast.admin.user, at=datetime(2020, 5, 5, 23, 59, 59, tzinfo=UTC))
    history.flush()
    cast.teammate.start("!newer", metadata={"team": "eng"}).wait("waiting")
    oldest = ["Look into ticket 1"]
    older = ["# Älter report"]
    newer = ["!newer"]
    for filters, expected in [
        ({}, newer + older + oldest),
        ({"state": "waiting"}, newer),
        ({"owner": cast.owner.name}, older),
        ({"q": "äLTER"}, older),
        ({"metadata": "ticket=eng"}, older),
        ({"metadata": "eng"}, newer + older),
        ({"since": "2020-05-05", "until": "2020-05-05"}, oldest),
        ({"until": "2020-05-04"}, []),
        ({"since": "0001-01-01", "until": "9999-12-31"}, newer + older + oldest),
        ({"since": "9999-12-31"}, []),
        ({"since": "2020-05-06"}, newer + older),
        ({"state": "waiting", "q": "report"}, []),
    ]:
        assert titles(cast.operator, **filters) == expected, filters
    assert "Enter a valid date" in cast.operator.web.get("/runs/?since=soon").text


def test_a_refresh_while_a_filter_is_on_its_way_does_not_undo_it(cast, visit):
    cast.owner.finish("# unrelated")
    cast.owner.finish("# wanted")
    page = visit(cast.operator, "/runs/")
    held = []
    page.route(re.compile("q=wanted"), lambda route: held.append(route), times=1)
    with page.expect_request(re.compile("q=wanted")):
        page.get_by_label("Title or id").fill("wanted")
    page.locator("body").dispatch_event("sandgate:changed")
    expect(page.locator("#run-list.htmx-request")).to_have_count(0)
    held[0].continue_()
    expect(page).to_have_url(re.compile("q=wanted"))
    expect(page.locator("tbody a")).to_have_text(["# wanted"])


def test_the_list_is_live_keeps_its_filter_in_the_url_and_jumps_to_a_pasted_id(cast, visit):
    cast.owner.finish("# unrelated")
    page = visit(cast.operator, "/runs/")
    page.get_by_label("Title or id").fill("wanted")
    expect(page).to_have_url(re.compile("q=wanted"))
    handle = cast.owner.start("!echo wanted")
    expect(page.locator("tbody tr")).to_contain_text(["Waiting"])
    cast.reviewer.decide(handle.pending())
    expect(page.locator("tbody tr")).to_have_text([re.compile("Idle")])

    page.get_by_label("Title or id").fill(f" {handle.id} ")
    expect(page).to_have_url(f"{cast.url}/runs/{handle.id}/")
    for pasted in (handle.turn.id, handle.calls[0]["id"], handle.approvals[0]["id"]):
        assert cast.operator.web.get("/runs/", params={"q": pasted}).status_code == 302
        assert cast.outsider.web.get("/runs/", params={"q": pasted}).status_code == 200
