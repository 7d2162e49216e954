"""An erasure takes what its preview listed, and a long list takes no more queries than a short one."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.compliance.erasure.selection import Selection
from apps.compliance.models import Erasure
from apps.runs.models import Run
from tests.support.casework import add_runs, upload


def test_what_is_ticked_beside_a_preview_is_previewed_before_it_is_erased(cast):
    [run_id] = add_runs(cast, 1)
    file_id = upload(cast, "notes.txt", b"Notes")
    form = {"ids": run_id, "also": file_id, "reason": "They asked", "confirm": "yes"}
    reply = cast.officer.web.post("/compliance/erase/", data=form)
    assert not Erasure.objects.filter(project_ids=[cast.project.id]).exists()
    assert "Sandgate will erase 1 run and 1 upload" in reply.text
    assert "Nothing is erased yet" in reply.text
    assert "They asked" in reply.text

    form = {"ids": f"{run_id} {file_id}", "reason": "They asked", "confirm": "yes"}
    assert cast.officer.web.post("/compliance/erase/", data=form).status_code == 302


def test_the_outside_copies_of_many_runs_take_the_queries_of_a_few(cast):
    cast.officer.post(f"/projects/{cast.project}/stores", name="Help desk", owner="Support", advice="Delete it.")
    run_ids = add_runs(cast, 20)
    cast.officer.http.get("/api/v1/audit/export").raise_for_status()
    counts = []
    for some in (run_ids[:2], run_ids):
        runs = list(Run.objects.filter(id__in=some).select_related("owner"))
        with CaptureQueriesContext(connection) as queries:
            left = Selection(runs, []).left_copies()
        counts.append(len(queries))
        for store in ("project_stores", "exports"):
            assert sorted(each.run_id for each in left if each.store.name == store) == some
    assert counts[0] == counts[1]


def test_the_preview_of_an_upload_speaks_of_no_run_and_names_what_was_downloaded(cast):
    file_id = upload(cast, "notes.txt", b"Notes")
    cast.owner.sdk.files.content(file_id).read()
    text = cast.officer.web.get(f"/compliance/erase/?id={file_id}").text
    assert "An upload is erased whole" in text
    assert "A run is erased" not in text
    assert "UTC: <strong>notes.txt</strong>" in text
    assert "trace their data</a> first" in text
