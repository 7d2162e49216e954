"""An export is a copy of the runs that are in it, and of no other."""

from django.db import transaction

from apps.audit import log as audit
from apps.audit.models import Entry
from apps.exports import audit_recording
from tests.support.casework import unreadable, write_unreadable
from tests.support.flow import Flow


def exports_of(cast, handle):
    found = {each["store"]: each["copies"] for each in cast.officer.get(f"/runs/{handle.id}/data-map")["data"]}
    return [copy["label"].split(" by ")[0] for copy in found["exports"]]


def test_an_export_of_the_log_is_a_copy_only_of_the_runs_in_it(cast):
    held, other = (cast.owner.start(None) for _ in range(2))
    assert cast.officer.post("/holds", run_id=held.id, reason="A dispute").status_code == 200
    cast.officer.http.get("/api/v1/audit/export", params={"action": "project."})
    assert exports_of(cast, held) == []
    export = cast.officer.http.get("/api/v1/audit/export", params={"action": "hold."})
    assert held.id in export.text
    assert other.id not in export.text
    assert exports_of(cast, held) == ["Audit log exported"]
    assert exports_of(cast, other) == []


def test_a_run_that_starts_during_an_export_is_not_in_it(cast, monkeypatch):
    monkeypatch.setattr(audit_recording, "RUNS_PER_ENTRY", 2)
    handles = [cast.owner.start(None) for _ in range(3)]
    in_project = Entry.objects.filter(project_id=cast.project.id)
    exported = audit_recording.record_export(in_project, actor=audit.SYSTEM, subject_id="")
    late = cast.owner.start(None)
    assert {entry.run_id for entry in exported} == {"", *(handle.id for handle in handles)}
    assert [exports_of(cast, handle) for handle in handles] == [["Audit log exported"]] * 3
    assert exports_of(cast, late) == []


def test_an_export_that_names_no_runs_may_hold_any_that_existed(cast):
    handle = cast.owner.start(None)
    with transaction.atomic():
        audit.record("audit.exported", actor=audit.SYSTEM, project_id=cast.project.id)
    assert exports_of(cast, handle) == ["Audit log exported"]


def test_a_download_of_an_upload_is_a_copy_of_the_runs_that_start_with_it(cast):
    upload = cast.owner.sdk.files.create(file=("list.csv", b"a,b"), purpose="user_data")
    assert cast.owner.sdk.files.content(upload.id).read() == b"a,b"
    files = [{"type": "file_id", "file_id": upload.id, "path": "/workspace/list.csv"}]
    with_it = cast.owner.start(None, environment={"type": "openai_hosted", "files": files})
    without_it = cast.owner.start(None)
    assert exports_of(cast, with_it) == ["Uploads downloaded"]
    assert exports_of(cast, without_it) == []


def test_the_receipt_of_an_upload_lists_its_downloads(cast):
    taken, untouched = (cast.owner.sdk.files.create(file=("list.csv", b"a,b"), purpose="user_data") for _ in range(2))
    cast.owner.sdk.files.content(taken.id).read()
    copies = [cast.officer.erase(file_ids=[upload.id])["outside_copies"] for upload in (untouched, taken)]
    owners = [[copy["owner"] for copy in each if copy["store"] == "exports"] for each in copies]
    assert owners == [[], [cast.owner.name]]


def test_a_download_that_fails_is_no_copy(cast):
    handle = cast.owner.finish("echo a > here")
    path = f"/api/v1/runs/{handle.id}/files/content"
    assert cast.owner.http.get(path, params={"path": "missing"}).status_code == 404
    assert exports_of(cast, handle) == []
    assert cast.owner.http.get(path, params={"path": "here"}).text == "a\n"
    assert exports_of(cast, handle) == ["Workspace files opened or downloaded"]


def test_a_download_of_an_earlier_version_is_judged_by_that_version(cast):
    name = "printf 'Ada %s' Quill >> a.bin"
    handle = cast.owner.finish(write_unreadable("a.bin", 1))
    handle.send(f"{write_unreadable('a.bin', 2)}; {name}").wait()
    trace = cast.officer.trace("Ada Quill")
    listed = f"/traces/{trace['id']}/not-searched"
    earlier, later = (f"/api/v1{listed}/{gap['id']}/content" for gap in cast.officer.get(listed)["data"])

    assert cast.officer.http.get(earlier).content == unreadable(1)
    assert Flow(cast.officer, trace).went_to(handle, "download") == {cast.officer.name: "possible"}
    handle.send("rm a.bin").wait()
    assert cast.officer.http.get(later).content.endswith(b"Ada Quill")
    assert Flow(cast.officer, trace).went_to(handle, "download") == {cast.officer.name: "seen"}
    assert exports_of(cast, handle) == ["Saved files downloaded"]
