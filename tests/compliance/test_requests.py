"""A request closes only when what was not searched is erased or cleared, and its receipt says which."""

import json

import pytest
from django.utils import timezone

from apps.audit import offline
from apps.audit.signatures import Unverified
from apps.compliance.models import DeletionRequest, Trace
from apps.sealing import keys
from tests.support.casework import Case, add_runs, unreadable, upload, write_unreadable
from tests.support.installation import eventually

EPHEMERAL = {"options": {"persistence": "ephemeral"}}


def test_a_request_waits_for_each_unread_file_and_its_receipt_says_what_became_of_it(cast, server):
    erased, cleared, deleted = (upload(cast, f"Zoë Müller {each}.bin", unreadable()) for each in "abc")
    held = cast.owner.start(None, metadata={"about": "Ada Quill"})
    cast.officer.post("/holds", run_id=held.id, reason="A court case")
    case = Case(cast)
    case.trace("Ada Quill")
    assert {gap["holder_id"]: gap["holder"]["owner"] for gap in case.gaps()} == dict.fromkeys(
        (erased, cleared, deleted), cast.owner.name
    )
    refusal = case.close("It is held")
    assert refusal.status_code == 409
    assert "neither erased nor cleared: 3" in refusal.text
    assert cast.officer.http.get(f"/api/v1{case.path}/receipt").status_code == 409

    erasure = cast.officer.erase(file_ids=[erased], request_id=case.id, reason="It shows ada quill")
    case.sign_off(erasure)
    cast.owner.sdk.files.delete(deleted)
    assert case.close("It is held").status_code == 409
    assert case.clear("A logo, and not Ada Quill", ids=[cleared]).json()["count"] == 1
    assert case.close("It is held").json()["status"] == "closed"

    receipt = cast.officer.get(f"{case.path}/receipt")
    outcomes = {each["in"]: (each["by"], each["reason"]) for each in receipt["not_searched"]["erased"]}
    assert outcomes == {erased: (cast.officer.name, "It shows […]"), deleted: (None, None)}
    [clearing] = receipt["not_searched"]["cleared"]
    assert (clearing["by"], clearing["note"]) == (cast.officer.name, "A logo, and not […]")
    assert clearing["places"] == [{"in": cleared, "count": 1}]
    assert receipt["kept"] == [{"id": held.id, "why": "Under a legal hold"}]
    for text in (json.dumps(receipt, ensure_ascii=False), case.page("receipt/")):
        assert "Müller" not in text
        assert "quill" not in text.lower()
    assert "Kept: <strong>1</strong>. Under a legal hold" in case.page()
    assert "not erased" not in case.page()
    key = cast.officer.get("/audit/checkpoint")["key"]
    assert "was closed" in offline.check(cast.officer.web.get(f"{case.page_path}json/").content, key)[-1]
    with pytest.raises(Unverified, match="changed"):
        offline.check(json.dumps(receipt | {"kept": []}).encode(), key)
    assert not (server.data / "keys" / case.id).exists()


def test_a_clearing_holds_for_the_same_files_and_not_for_new_or_changed_ones(cast):
    handle = cast.owner.finish("; ".join(write_unreadable(name) for name in ("same.bin", "changed.bin")), **EPHEMERAL)
    case = Case(cast)
    case.trace("someone")
    assert case.clear(all=True).json()["count"] == 2
    handle.send(f"{write_unreadable('changed.bin', 1)}; {write_unreadable('new.bin')}").wait()
    case.trace("someone else")
    assert sorted(gap["path"] for gap in case.open_gaps()) == ["/workspace/changed.bin", "/workspace/new.bin"]
    assert case.close().status_code == 409

    other = Case(cast)
    other.trace("someone")
    assert len(other.open_gaps()) == 3
    assert other.clear(ids=[case.open_gaps()[0]["id"]]).status_code == 404


def test_clearing_all_on_a_page_leaves_what_a_later_trace_listed(cast):
    upload(cast, "seen.bin", unreadable())
    case = Case(cast)
    case.trace("someone")
    listed_at = timezone.now().isoformat()
    upload(cast, "unseen.bin", unreadable())
    case.trace("someone")
    form = {"clear": "all", "note": "A logo", "listed_at": listed_at}
    assert cast.officer.web.post(f"{case.page_path}not-searched/", data=form).status_code == 302
    assert [gap["where"] for gap in case.open_gaps()] == ["unseen.bin"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"note": " ", "all": True}, "Give a note"),
        ({}, "either"),
        ({"ids": []}, "Choose"),
        ({"ids": ["\0"]}, "lists nothing"),
    ],
)
def test_a_bad_clearing_is_refused_with_the_cause(cast, body, words):
    upload(cast, "a.bin", unreadable())
    case = Case(cast)
    case.trace("someone")
    assert words in case.clear(**body).json()["error"]["message"]
    assert len(case.open_gaps()) == 1


def test_a_trace_that_passed_runs_over_is_no_clean_search_until_a_whole_one_follows(cast):
    add_runs(cast, 2)
    case = Case(cast)
    trace = case.trace("someone", metadata={"customer": "C-17"})
    assert trace["passed_over"] == 2
    assert "but 2 places were not searched" in cast.officer.web.get(f"/compliance/traces/{trace['id']}/").text
    case.trace("another value")
    assert case.close().status_code == 409
    case.trace(values=["someone", "a third value"])
    assert case.close().status_code == 200


def test_a_trace_that_was_cut_short_must_be_cleared_even_beside_a_whole_one(cast):
    case = Case(cast)
    case.trace("another value")
    trace_id = case.trace("someone")["id"]
    Trace.objects.filter(id=trace_id).update(forgotten_at=timezone.now(), finished_at=None)
    eventually(lambda: cast.officer.get(f"/traces/{trace_id}")["was_cut_short"])
    assert case.close().status_code == 409
    assert "ended early" in case.page("not-searched/")
    case.clear("It was a typing mistake", ids=[trace_id]).raise_for_status()
    assert case.close().status_code == 200


def test_a_run_whose_key_is_lost_is_listed_and_not_passed_over(cast):
    [run_id] = add_runs(cast, 1)
    secret = keys.read_stored(run_id)
    keys.destroy(run_id)
    try:
        trace = cast.officer.trace("ticket")
    finally:
        keys.create(run_id, secret)
    assert [(gap["example"], "key" in gap["why"]) for gap in trace["not_searched"]] == [(run_id, True)]


def test_notes_are_blanked_after_the_erasure_has_destroyed_the_values(cast):
    cast.officer.post(f"/projects/{cast.project}/stores", name="Help desk", owner="Support", advice="Delete it.")
    handle = cast.owner.start(None, metadata={"about": "Zoë Müller"})
    upload(cast, "a.bin", unreadable())
    case = Case(cast)
    trace = case.trace(values=["Zoë Müller", "+49 170 5550123", "王小明"])
    erasure = cast.officer.erase(handle, request_id=case.id)
    assert cast.officer.get(f"/traces/{trace['id']}")["is_forgotten"]

    case.sign_off(erasure, "ZOE MULLER's ticket (+49-170-5550123), 给王小明的, but not Zoë Müllerova's or C-4711's")
    [copy, *_] = cast.officer.erasure(erasure["id"])["outside_copies"]
    assert copy["note"] == "[…]'s ticket ([…]), 给[…]的, but not Zoë Müllerova's or C-4711's"
    assert case.clear("Not Müller, Zoë at 0170 5550123", all=True).json()["note"] == "Not […] at […]"

    case.trace("C-4711")  # this value is traced only after the note was written
    assert case.close("Zoë Müller was told").status_code == 200
    [copy, *_] = cast.officer.erasure(erasure["id"])["outside_copies"]
    assert copy["note"].endswith("or […]'s")
    assert cast.officer.get(f"{case.path}/receipt")["closing_note"] == "[…] was told"


def test_a_note_is_blanked_of_spellings_that_differ_in_several_ways(cast):
    handle = cast.owner.start(None, metadata={"about": "Zoë Müller"})
    upload(cast, "a.bin", unreadable())
    case = Case(cast)
    case.trace(values=["Zoë Müller", "Soren Kjar", "Иван Орлов", "Noe"])
    cast.officer.erase(handle, request_id=case.id)
    spellings = ["MUELLER, Zoe", "Zoë Müllers", "Zoe Anna Mueller", "Kjær, Søren", "Orlov, Ivan", "Müller, Dr. Zoë"]
    note = case.clear(f"No data on Zoë Möller: {' / '.join(spellings)}", all=True).json()["note"]
    assert note == f"No data on Zoë Möller: {' / '.join(['[…]'] * len(spellings))}"


def test_a_note_that_closing_blanks_is_not_counted_as_kept(cast):
    run = cast.owner.start(None, metadata={"about": "Ada Quill"})
    upload(cast, "a.bin", unreadable())
    case = Case(cast)
    case.trace("C-4711")
    case.clear("Not Ada Quill", all=True)
    case.trace("Ada Quill")
    assert case.close("The run is a namesake's").status_code == 200
    receipt = cast.officer.get(f"{case.path}/receipt")
    assert receipt["not_searched"]["cleared"][0]["note"] == "Not […]"
    assert [each["id"] for each in receipt["kept"]] == [run.id]


def test_a_list_of_traces_counts_each_run_once_and_sets_doubtful_hits_apart(cast):
    cast.owner.finish("echo Otto | tee a.txt")
    cast.owner.finish("echo Ottomotor | tee a.txt")
    case = Case(cast)
    case.trace("Otto")
    assert ">1, and perhaps 1 more<" in case.page()


def test_an_unread_file_downloads_as_it_was_and_is_audited_unless_review_forbids_it(cast):
    file_id = upload(cast, "in.bin", unreadable(1))
    files = {"files": [{"type": "file_id", "file_id": file_id, "path": "/workspace/in.bin"}]}
    first = f"{write_unreadable('outputs/out.bin', 2)}; cd; {write_unreadable('home.bin', 3)}"
    handle = cast.owner.finish(first, environment=files).send(write_unreadable("outputs/out.bin", 4)).wait()
    unsaved = cast.owner.finish(write_unreadable("outputs/kept.bin", 5), **EPHEMERAL)
    unsaved.send(f"{write_unreadable('outputs/kept.bin', 6)}; {write_unreadable('live.bin', 7)}").wait()
    case = Case(cast)
    case.trace("someone")

    def download(gap):
        return cast.officer.http.get(f"/api/v1/traces/{gap['trace_id']}/not-searched/{gap['id']}/content")

    gaps = case.gaps()
    marks = {}
    for gap in gaps:
        reply = download(gap)
        assert reply.status_code == (200 if gap["is_downloadable"] else 404)
        if gap["is_downloadable"]:
            assert reply.content == unreadable(reply.content[-1])
            marks.setdefault((gap["store"], gap["path"]), set()).add(reply.content[-1])
    assert marks == {
        ("uploads", "in.bin"): {1},
        ("uploads", "/workspace/in.bin"): {1},
        ("snapshots", "/workspace/outputs/out.bin"): {2, 4},
        ("artifacts", "/workspace/outputs/kept.bin"): {5, 6},
        ("workspace", "/workspace/live.bin"): {7},
    }
    assert "~/home.bin" in [gap["path"] for gap in gaps]
    stores = {each["store"]: each["copies"] for each in cast.officer.get(f"/runs/{handle.id}/data-map")["data"]}
    assert f"Saved files downloaded by {cast.officer.name} 3 times" in str(stores["exports"])

    cast.set_policy(artifact_review=True)
    in_run = [gap for gap in gaps if gap["is_downloadable"] and gap["holder_id"] != file_id]
    assert {download(gap).status_code for gap in in_run} == {403}


def test_a_request_that_was_closed_without_a_receipt_says_what_it_left(cast):
    file_id = upload(cast, "a.bin", unreadable())
    case = Case(cast)
    case.trace("someone")
    DeletionRequest.objects.filter(id=case.id).update(closed_at=timezone.now(), closed_by="someone")
    assert cast.officer.get(case.path)["obstacle"] is None
    assert cast.officer.get(f"{case.path}/receipt")["not_searched"]["left"] == [{"in": file_id, "count": 1}]
    assert "Neither erased nor cleared" in case.page("receipt/")
    assert case.clear(all=True).status_code == 409
