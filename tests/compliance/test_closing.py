"""What changes while an officer works on a request, and what others do meanwhile, is never passed over in silence."""

import json
import re

import pytest
from django.db import transaction
from django.utils import timezone

from apps.accounts.models import Membership
from apps.audit.log import SYSTEM
from apps.compliance.erasure.request import begin_erasure
from apps.compliance.erasure.selection import Selection
from apps.compliance.models import Erasure
from apps.environments.folders import add_root
from apps.environments.models import Upload
from tests.support.casework import Case, add_runs, unreadable, upload
from tests.support.cast import Cast
from tests.support.installation import eventually, scratch_folder


@pytest.mark.slow
def test_a_request_waits_for_someone_elses_erasure_of_what_was_not_searched(cast):
    file_id = upload(cast, "a.bin", unreadable())
    case = Case(cast)
    case.trace("someone")
    with transaction.atomic():
        selection = Selection([], [Upload.objects.get(id=file_id)])
        erasure = begin_erasure(selection, actor=SYSTEM, reason="Retention", delay_seconds=3600)
    assert case.gaps() == []
    assert "An erasure is not complete" in case.close().text
    assert erasure.id in case.page()

    Erasure.objects.filter(id=erasure.id).update(due_at=timezone.now())
    cast.officer.erasure(erasure.id)
    assert case.close().status_code == 200
    [erased] = cast.officer.get(f"{case.path}/receipt")["not_searched"]["erased"]
    assert (erased["erasure_id"], erased["status"]) == (erasure.id, "complete")


@pytest.mark.slow
def test_a_request_waits_for_an_erasure_that_spans_other_projects_and_shows_nothing_of_them(cast, server):
    other = Cast(server.url)
    other.officer.post(f"/projects/{other.project}/stores", name="Merger desk", owner="Legal", advice="Delete it.")
    [ours], [theirs] = add_runs(cast, 1), add_runs(other, 1)
    unread = upload(cast, "a.bin", unreadable())
    Membership.objects.create(project=cast.project, user=other.officer.user, roles=["compliance"])
    case = Case(cast)
    case.trace("Look into ticket")
    form = {"ids": f"{ours} {theirs} {unread}", "reason": "The merger", "confirm": "yes"}
    receipt_path = other.officer.web.post("/compliance/erase/", data=form).headers["location"]
    erasure = eventually(lambda: Erasure.objects.filter(run_ids__contains=[ours], status="complete").first())
    assert case.close().status_code == 409
    assert "merger" not in case.page().lower()
    assert other.officer.name in case.page()

    for copy in erasure.outside_copies.all():
        other.officer.web.post(receipt_path, data={"sign_off": copy.id, "note": "Told the merger team"})
    assert case.close().status_code == 200
    receipt = cast.officer.get(f"{case.path}/receipt")
    assert receipt["projects"] == [cast.project.slug]
    assert [(each["id"], each["reason"]) for each in receipt["erasures"]] == [(erasure.id, None)]
    for text in (json.dumps(receipt), case.page("receipt/"), case.page()):
        assert "merger" not in text.lower()
        assert theirs not in text


def test_a_closing_note_does_not_cover_what_was_found_after_the_page_was_shown(cast):
    case = Case(cast)
    case.trace("someone")

    def closing_form():
        [shown_at] = re.findall(r'name="shown_at" value="([^"]+)"', case.page())
        return {"action": "close", "note": "We wrote to them", "shown_at": shown_at}

    stale = closing_form()
    upload(cast, "late.txt", b"someone")
    case.trace("someone")
    assert "finished after this page was shown" in cast.officer.web.post(case.page_path, data=stale).text
    assert cast.officer.get(case.path)["status"] == "open"
    assert cast.officer.web.post(case.page_path, data=closing_form()).status_code == 302


@pytest.mark.slow
def test_the_page_and_the_receipt_count_what_is_newer_than_the_trace(cast):
    used = cast.owner.finish("true")
    cast.owner.finish("true")
    upload(cast, "old.txt", b"text")
    case = Case(cast)
    case.trace("someone")
    assert cast.officer.get(case.path)["newer_than_trace"] == 0
    used.send("# someone").wait()
    upload(cast, "new.txt", b"text")
    assert "Added or used since the trace began: <strong>2</strong>" in case.page()
    case.trace("another value")
    assert cast.officer.get(case.path)["newer_than_trace"] == 2

    case.trace(values=["someone", "another value"])
    upload(cast, "newest.txt", b"text")
    assert case.close("Kept").status_code == 200
    assert cast.officer.get(f"{case.path}/receipt")["not_searched"]["newer_than_trace"] == 1
    assert "Added or used since the trace began: 1" in case.page("receipt/")


@pytest.mark.slow
def test_clearing_a_place_that_cannot_be_compared_holds_until_its_run_is_used_again(cast):
    root = scratch_folder()
    add_root(project=cast.project, path=str(root), actor=SYSTEM)
    mounted = [{"type": "folder", "source": str(root), "path": "data", "mode": "read-only"}]
    handle = cast.owner.finish("true", workspace=mounted)
    case = Case(cast)
    case.trace("someone")
    assert case.clear(all=True).json()["count"] == 1
    case.trace("someone")
    assert case.open_gaps() == []
    handle.send("true").wait()
    case.trace("someone")
    assert [gap["store"] for gap in case.open_gaps()] == ["server_folders"]
