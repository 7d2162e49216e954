"""The audit log's rows for downloads, and for the work on a deletion request."""

import pytest
from django.db import transaction
from playwright.sync_api import expect

from apps.audit import log as audit
from apps.compliance.models import DeletionRequest
from tests.audit.exports import FORMATS, export
from tests.support.accessibility import serious_faults


def downloads(cast, handle):
    entries = cast.officer.get("/audit", run=handle.id, action="group:downloads")["data"]
    return [(entry["actor"], entry["description"]) for entry in entries]


def test_the_filter_gives_each_download_of_a_workspace_also_after_an_erasure(cast):
    handle = cast.owner.finish("echo a > list")
    files = f"/api/v1/runs/{handle.id}/files"
    for path in (files, f"{files}/content?path=list", f"{files}/archive"):
        cast.operator.http.get(path).raise_for_status()
    cast.owner.web.get(f"/runs/{handle.id}/files/?file=list").raise_for_status()
    with transaction.atomic():  # as release 0.1.0 recorded it
        request = {"kind": "export", "name": "the workspace's file", "paths": ["old"]}
        audit.record(
            "action.allowed", actor=cast.admin.user, project_id=cast.project.id, run_id=handle.id, request=request
        )
    assert downloads(cast, handle) == [
        (cast.operator.name, "Downloaded a workspace's file: list"),
        (cast.operator.name, "Downloaded a whole workspace"),
        (cast.owner.name, "Opened a workspace's file on the Files tab: list"),
        (cast.admin.name, "The gate allowed a download: the workspace's file (old)"),
    ]
    cast.officer.erase(handle)
    assert downloads(cast, handle) == [
        (cast.operator.name, "Downloaded a workspace's file"),
        (cast.operator.name, "Downloaded a whole workspace"),
        (cast.owner.name, "Opened a workspace's file on the Files tab"),
        (cast.admin.name, "The gate allowed listing, opening or downloading a workspace's files"),
    ]


def test_a_refused_download_is_not_listed_as_one(cast):
    cast.set_policy(artifact_review=True)
    handle = cast.owner.finish("echo a > list")
    path = f"/api/v1/runs/{handle.id}/files/content?path=list"
    assert cast.owner.http.get(path).status_code == 403
    assert cast.reviewer.http.get(path).status_code == 200
    assert downloads(cast, handle) == [(cast.reviewer.name, "Downloaded a workspace's file: list")]


@pytest.mark.slow
def test_a_requests_rows_say_which_and_only_the_page_quotes_its_reference(cast, visit):
    handle = cast.owner.finish("echo Ottilie > list")
    cast.operator.http.get(f"/api/v1/runs/{handle.id}/files/archive").raise_for_status()
    fields = {"reference": "Ticket <b>1", "owner": cast.officer.name, "due_on": "2040-01-01"}
    request_id = cast.officer.post("/deletion-requests", **fields).json()["id"]
    trace_id = cast.officer.trace("Ottilie", request_id=request_id)["id"]
    erasure = cast.officer.erase(handle, request_id=request_id)
    [copy] = [each for each in erasure["outside_copies"] if each["store"] == "exports"]
    cast.officer.post(f"/erasures/{erasure['id']}/copies/{copy['id']}/sign-off", note="Deleted.").raise_for_status()

    words = {
        each["action"]: each["description"] for each in cast.officer.get("/audit", action="group:compliance")["data"]
    }
    ids = f"({erasure['id']}, under {request_id})"
    assert words["trace.started"] == f"Started a trace: for 1 value ({trace_id}, under {request_id})"
    assert words["erasure.requested"] == f"Asked for an erasure: 1 run {ids}"
    assert words["erasure.signed_off"] == f"Signed off an outside copy: {copy['label']} {ids}"
    for format_name in FORMATS:
        assert b"Ticket" not in export(cast.officer, format_name)

    page = visit(cast.officer, "/audit/?action=group:downloads")
    expect(page.locator("tbody tr", has_text="a whole workspace").locator(".run")).to_contain_text(
        f"{cast.owner.name}'s"
    )
    page.goto(f"{cast.url}/audit/?action=group:compliance")
    row = page.locator("tbody tr", has_text="Signed off an outside copy")
    expect(row.locator(".casework a")).to_have_text(["The receipt for 1 run", "Request Ticket <b>1"])
    assert serious_faults(page) == []
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    row.get_by_role("link", name="Request Ticket").click()
    expect(page).to_have_url(f"{cast.url}/compliance/requests/{request_id}/")


def test_a_row_names_a_request_by_id_and_links_it_only_for_those_who_may_open_it(cast):
    fields = {"reference": "Ticket 7", "owner": cast.officer.name, "due_on": "2040-01-01"}
    request_id = cast.officer.post("/deletion-requests", **fields).json()["id"]
    with transaction.atomic():
        audit.record(
            "request.cleared", actor=audit.SYSTEM, project_id=cast.project.id, subject_id=request_id, count=1731
        )
    [entry] = cast.officer.get("/audit", action="request.cleared")["data"]
    assert entry["description"].endswith(f": 1,731 places, with a note that its receipt gives ({request_id})")
    assert "Request Ticket 7" in cast.officer.web.get("/audit/").text
    DeletionRequest.objects.filter(id=request_id).update(project_ids=[cast.project.id, "proj_another"])
    text = cast.officer.web.get("/audit/").text
    assert request_id in text
    assert "Ticket 7" not in text
