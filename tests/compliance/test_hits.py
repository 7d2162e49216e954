"""How a trace stores its hits and gaps, and reports its progress."""

import io
import lzma
import wave
from pathlib import Path

import pytest
from django.db import transaction
from django.db.models.signals import post_save
from django.test import Client

from apps.compliance.models import Trace
from apps.compliance.search import unread_kinds
from apps.compliance.trace import progress
from apps.compliance.trace.execute import execute_trace
from apps.compliance.trace.recording import MAX_HITS, ROWS_AT_ONCE
from apps.sealing import keys
from tests.support.casework import Case, upload, write_unreadable

EPHEMERAL = {"options": {"persistence": "ephemeral"}}


def write_many(folder, count, expression):
    """Return a command that writes files whose content is a Python expression of bytes, in which `n` is the number."""
    each = f"open(f'{folder}/{{n}}', 'wb').write({expression})"
    return f'mkdir {folder}; python3 -c "[{each} for n in range({count})]"'


def test_each_hit_says_how_it_matched(cast):
    texts = {"exact": "Dear Otto Müller", "spelling": "Dear Otto Mueller", "inside_word": "Lotto Müllerstraße"}
    kinds = {upload(cast, "a.txt", text.encode()): kind for kind, text in texts.items()}
    trace = cast.officer.trace("Otto Müller")
    assert {hit["file_id"]: hit["match"] for hit in trace["hits"]} == kinds
    [spelling] = [hit["context"]["spelling"] for hit in trace["hits"] if hit["match"] == "spelling"]
    assert f"Matches in another spelling: {spelling}" in cast.officer.web.get(f"/compliance/traces/{trace['id']}/").text


def test_hits_inside_words_crowd_out_no_whole_hit_and_too_many_hits_hide_no_unread_file(cast):
    inside = [write_many(folder, MAX_HITS + 1, "b'Ot' + b'tomotor'") for folder in "az"]
    whole = write_many("m", 1, "b'Ot' + b'to'")
    crowded = cast.owner.finish("; ".join([inside[0], whole, inside[1]]), **EPHEMERAL)
    common = [write_many(folder, MAX_HITS + 1, "b'Ot' + b'to'") for folder in "az"]
    full = cast.owner.finish("; ".join([common[0], write_unreadable("m.bin"), common[1]]), **EPHEMERAL)
    trace = cast.officer.trace("Otto")
    matches = [hit["match"] for hit in trace["hits"] if hit["run_id"] == crowded.id and hit["store"] == "workspace"]
    assert (matches.count("exact"), matches.count("inside_word")) == (1, MAX_HITS)
    assert {gap["run_id"] for gap in trace["not_searched"]} == {full.id}
    assert {gap["example"] for gap in trace["not_searched"]} == {"", "/workspace/m.bin"}


@pytest.mark.slow
def test_thousands_of_unread_files_are_each_named_and_cleared_at_once(cast):
    count = 2 * ROWS_AT_ONCE + 50
    handle = cast.owner.finish(write_many("cache", count, "bytes([0, 1, 254, 255]) * 64"), **EPHEMERAL)
    case = Case(cast)
    assert [gap["count"] for gap in case.trace("someone")["not_searched"]] == [count]
    assert sorted(gap["path"] for gap in case.gaps()) == sorted(f"/workspace/cache/{n}" for n in range(count))
    assert f"See all {count:,}" in case.page("not-searched/")
    assert "Next page" in case.page(f"not-searched/?holder_id={handle.id}")
    assert case.clear(ids=[handle.id]).json()["count"] == count
    case.trace("someone else")
    assert cast.officer.get(case.path)["not_searched"] == 0


def test_progress_moves_within_one_run_and_through_uploads(cast, monkeypatch):
    handle = cast.owner.finish(write_many("letters", 20, "b'Dear reader %d' % n * 1000"))
    for number in range(5):
        upload(cast, "a.txt", b"Letter %d" % number)
    monkeypatch.setattr(progress, "SAVE_SECONDS", 0)
    saved = []
    pages = []
    client = Client(headers={"Host": "localhost"})
    client.force_login(cast.officer.user)

    def note(instance, **_):
        saved.append((instance.current_id, instance.progress))
        if instance.current_id and not pages:
            pages.append(client.get(f"/compliance/traces/{instance.id}/").text)

    post_save.connect(note, sender=Trace)
    try:
        with transaction.atomic():  # so that the server doesn't take it
            trace = Trace(project_ids=[cast.project.id], total_runs=1)
            keys.create(trace.id)
            trace.values = ["needle"]
            trace.save()
            execute_trace(trace.id)
    finally:
        post_save.disconnect(note, sender=Trace)
    shares = [share for _, share in saved]
    assert shares == sorted(shares)
    assert len({share for holder_id, share in saved if holder_id == handle.id}) >= 20
    assert len({share for holder_id, share in saved if holder_id.startswith("file_")}) >= 5
    assert shares[-1] == 1
    assert pages[0].count("<progress") == 2
    assert "Now searching: mkdir letters" in pages[0]


def test_programs_recordings_and_archives_are_listed_under_causes_of_their_own(cast):
    voicemail = io.BytesIO()
    with wave.open(voicemail, "wb") as recording:
        recording.setparams((1, 2, 8000, 0, "NONE", ""))
        recording.writeframes(bytes(range(256)))
    files = [
        (Path("/bin/true").read_bytes(), unread_kinds.PROGRAM_OR_FONT),
        (b"\0\x01\0\0\0\x12\x01\0\0\x04\0\x20GDEF" + bytes(64), unread_kinds.PROGRAM_OR_FONT),
        (voicemail.getvalue(), unread_kinds.RECORDING),
        (b"\0\0\0\x18ftypmp42" + bytes(64), unread_kinds.RECORDING),
        (lzma.compress(b"A letter", lzma.FORMAT_ALONE), unread_kinds.ARCHIVE),
        (b"7z\xbc\xaf\x27\x1c" + bytes(64), unread_kinds.ARCHIVE),
        # These only start like a font, a program and a video.
        (b"\0\x01\0\0Standard Jet DB" + bytes(64), unread_kinds.UNKNOWN_KIND),
        (b"MZ,Mozambique" + bytes(200), unread_kinds.UNKNOWN_KIND),
        (b"\0\0\0\x18ftypheic" + bytes(64), unread_kinds.UNKNOWN_KIND),
    ]
    causes = {upload(cast, "file", content): cause for content, cause in files}
    case = Case(cast)
    case.trace("someone")
    assert {gap["holder_id"]: gap["why"] for gap in case.gaps()} == causes
