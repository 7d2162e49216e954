"""The page "Where did it go?", in a browser."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from apps.compliance.flow.shapes import Certainty, Flow, Holding, Passage, Place, PlaceKind
from apps.dashboard.flow_diagram import MAX_BOXES, diagram_of, totals_of
from tests.support.accessibility import serious_faults
from tests.support.clients import inline
from tests.support.flow import ADDRESS, NAME
from tests.support.model_server import run, say

# For each line, the names in the boxes at its two ends, as the browser has laid them out
ENDS_OF_LINES = """(lines) => lines.map((line) => {
    const ends = [0, line.getTotalLength()].map((at) => line.getPointAtLength(at).matrixTransform(line.getScreenCTM()));
    const boxes = [...document.querySelectorAll(".flow-box")];
    const nameAt = (x, y) => boxes.find((box) => {
        const {left, right, top, bottom} = box.getBoundingClientRect();
        return left < x && x < right && top < y && y < bottom;
    })?.querySelector("a, strong").textContent;
    const isDashed = getComputedStyle(line).strokeDasharray !== "none";
    return [nameAt(ends[0].x - 5, ends[0].y), nameAt(ends[1].x + 5, ends[1].y), isDashed ? "dashed" : "solid"];
})"""


@pytest.mark.slow
def test_an_officer_follows_the_data_from_the_request(cast, model, upstream, visit):
    cast.set_policy(network=upstream.network("api.test"))
    upload = cast.owner.sdk.files.create(file=("<b>list.csv", NAME.encode()), purpose="user_data")
    files = [{"type": "file_id", "file_id": upload.id, "path": "/workspace/list.csv"}]
    script = model.script(run("cat list.csv"), run(f"curl -s {upstream.url()}"), say("Done"))
    handle = cast.owner.finish("Tidy the list", script, environment={"files": files}, network="enabled")
    cast.operator.http.get(f"/api/v1/runs/{handle.id}/files/content?path=list.csv")
    cast.teammate.finish(f"# Mail {ADDRESS}")
    request = cast.officer.post(
        "/deletion-requests", reference="Ticket 1", owner=cast.officer.name, due_on="2040-01-01"
    ).json()
    cast.officer.trace(values=[NAME, ADDRESS], request_id=request["id"])

    page = visit(cast.officer, f"/compliance/requests/{request['id']}/")
    page.get_by_role("link", name="Where did it go?").click()
    expect(page.locator("#flow-summary")).to_contain_text("seen going to 2 places, and may have gone to 1 more")
    assert sorted(page.locator(".flow-lines path").evaluate_all(ENDS_OF_LINES)) == sorted(
        [
            [cast.owner.name, "The upload <b>list.csv", "solid"],
            [cast.teammate.name, f"# Mail {ADDRESS}", "solid"],
            ["The upload <b>list.csv", "Tidy the list", "solid"],
            ["Tidy the list", model.url.split("/")[2], "solid"],
            ["Tidy the list", cast.operator.name, "solid"],
            ["Tidy the list", "api.test", "dashed"],
        ]
    )
    expect(page.get_by_role("list", name="It went to")).to_contain_text("Possible from: Tidy the list")
    expect(page.locator("#flow-timeline")).to_contain_text("May have gone to the host api.test")
    assert serious_faults(page) == []

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.get_by_text("Possible from: Tidy the list").bounding_box()["width"] > 100  # in place of the lines
    page.get_by_role("link", name="Show only what was seen").click()
    expect(page.locator("#flow-timeline")).not_to_contain_text("May have")
    page.get_by_label("Value to follow").select_option(label=ADDRESS)
    page.get_by_role("button", name="Show", exact=True).click()
    expect(page.locator("#flow-summary")).to_contain_text("It is in 1 run. Sandgate has no record of a way out.")
    page.get_by_role("link", name="The trace and its hits").click()
    page.get_by_role("link", name="Where did it go?").click()
    page.locator("#flow-diagram").get_by_role("link", name="Tidy the list").click()
    expect(page.locator("#flow-holders tbody tr")).to_have_count(1)


def test_500_runs_make_a_diagram_of_a_few_boxes_that_loses_no_link():
    moment = datetime(2030, 1, 1, tzinfo=UTC)
    flow = Flow([Holding(f"run_{n}", "run", f"Run {n}", "owner", "", moment, [], ["a"]) for n in range(500)])
    for number, holder in enumerate(flow.holders):
        host = Place(PlaceKind.HOST, f"host{number}.test")
        certainty = Certainty.of(number == 499)
        flow.timeline.append(Passage("out", holder.id, host, certainty, "", moment, moment))
    diagram = diagram_of(flow)
    assert [box.name for box in diagram.holders] == ["Run 499", *(f"Run {n}" for n in range(10)), "489 other runs"]
    assert len(diagram.destinations) <= MAX_BOXES
    seen, possible = diagram.destinations
    assert (seen.name, [box.name for box in seen.seen], seen.possible) == ("host499.test", ["Run 499"], [])
    assert (possible.name, possible.seen, possible.possible) == ("499 hosts", [], diagram.holders[1:])
    assert len(totals_of(flow, "out")) == 500


def runs_with_one_fork(count):
    moment = datetime(2030, 1, 1, tzinfo=UTC)
    flow = Flow([Holding(f"run_{n}", "run", f"Run {n}", "owner", "", moment, [], []) for n in range(count)])
    parent = Place(PlaceKind.RUN, "Run 0")
    flow.timeline.append(Passage("in", flow.holders[-1].id, parent, Certainty.SEEN, "", moment, moment))
    return flow


def test_a_dozen_runs_are_not_folded_and_a_line_to_a_fold_says_how_many_it_means():
    [parent] = diagram_of(runs_with_one_fork(12)).sources
    assert [box.name for box in parent.seen] == ["Run 11"]
    assert parent.shares == []
    [parent] = diagram_of(runs_with_one_fork(30)).sources
    assert parent.shares == ["1 of the 19 other runs"]


@pytest.mark.slow
def test_after_an_erasure_the_page_first_points_to_the_receipts_copies(cast, visit):
    taken = cast.owner.finish(f"echo {NAME} > list")
    cast.operator.http.get(f"/api/v1/runs/{taken.id}/files/content?path=list").raise_for_status()
    cast.owner.finish("true", environment={"files": [inline(f"/workspace/{name}", NAME) for name in "abc"]})
    request = cast.officer.post(
        "/deletion-requests", reference="Ticket 1", owner=cast.officer.name, due_on="2040-01-01"
    ).json()
    before = cast.officer.trace(NAME, request_id=request["id"])
    page = visit(cast.officer, f"/compliance/traces/{before['id']}/flow/")
    expect(page.locator("#flow-summary")).to_contain_text("It is in 2 runs.")
    expect(page.locator("#flow-partial")).to_have_count(0)

    cast.officer.erase(taken)
    after = cast.officer.trace(NAME, request_id=request["id"])
    for trace in (before, after):
        page.goto(f"{cast.url}/compliance/traces/{trace['id']}/flow/")
        expect(page.locator("#flow-partial")).to_contain_text("Some of what was found has been erased")
        expect(page.locator("#flow-summary")).to_contain_text("What is left is in 1 run.")
        expect(page.locator("#flow")).not_to_contain_text("no record of a way out")
    row = page.locator("#flow-timeline tbody tr")
    expect(row).to_have_count(1)
    row.get_by_text("2 more from this source").click()
    for name in "abc":
        expect(row.get_by_text(f"/workspace/{name}.")).to_be_visible()
    assert serious_faults(page) == []
    page.get_by_role("link", name="The receipt for 1 run").click()
    expect(page.locator("#receipt")).to_contain_text(f"downloaded by {cast.operator.name}")


def test_with_a_file_that_was_not_searched_the_page_does_not_deny_a_way_out(cast):
    cast.owner.sdk.files.create(file=("list.csv", NAME.encode()), purpose="user_data")
    cast.owner.sdk.files.create(file=("call.bin", bytes(range(256)) * 8), purpose="user_data")
    text = cast.officer.web.get(f"/compliance/traces/{cast.officer.trace(NAME)['id']}/flow/").text
    assert text.index("could not search 1 place<") < text.index("It is in ")
    assert "no record of a way out" not in text
