"""Content that many snapshots, runs and live workspaces share is read once, and found in each."""

import gzip
import hashlib

from apps.compliance.search import known_files
from apps.compliance.search.results import Found, Gap, Progress
from apps.compliance.search.searcher import Searcher
from apps.core.masking import Secrets
from tests.support.documents import zipped
from tests.support.searching import SANDBOX

VALUE = "zoe@example.org"
CONTENT = zipped({"a.txt": VALUE, "b.bin": b"\0"})
DIGEST = hashlib.sha256(CONTENT).hexdigest()


def never_read():
    raise AssertionError("It was read again")
    yield


def test_known_content_is_not_read_again_and_has_its_new_path():
    searcher = Searcher([VALUE], Secrets(), SANDBOX)
    list(searcher.file("first.zip", [CONTENT]))
    results = list(searcher.file("second.zip", never_read(), DIGEST))
    assert [type(result) for result in results] == [Found, Gap, Progress]
    assert [result.where for result in results[:2]] == ["a.txt in second.zip", "b.bin in second.zip"]
    assert results[1].version == DIGEST
    assert results[2].searched_bytes == len(CONTENT)


def test_a_document_without_a_known_digest_is_parsed_once(monkeypatch):
    searcher = Searcher([VALUE], Secrets(), SANDBOX)
    list(searcher.file("first.zip", [CONTENT]))
    monkeypatch.setattr(SANDBOX, "read", None)
    assert next(searcher.file("second.zip", [CONTENT])).where == "a.txt in second.zip"


def test_a_file_that_changed_after_it_was_hashed_is_remembered_as_what_was_read():
    searcher = Searcher([VALUE], Secrets(), SANDBOX)
    list(searcher.file("first.zip", [b"Nobody"], DIGEST))
    assert Found in map(type, searcher.file("second.zip", [CONTENT], DIGEST))


def test_past_its_limit_it_forgets_the_oldest(monkeypatch):
    monkeypatch.setattr(known_files, "MAX_RESULTS", 3)
    searcher = Searcher([VALUE], Secrets(), SANDBOX)
    list(searcher.file("first.zip", [CONTENT]))
    assert searcher.known.get(DIGEST, "first.zip")
    list(searcher.file("other", [b"Nobody"]))
    assert searcher.known.get(DIGEST, "first.zip") is None


def test_the_copy_kept_for_comparing_is_read_file_by_file(cast):
    files = {"a.gz": gzip.compress(b"Nobody"), "b.gz": gzip.compress(VALUE.encode()), "c.zip": CONTENT}
    cast.owner.finish("rm b.gz", files=files)
    trace = cast.officer.trace(value=VALUE)
    for store in ("snapshots", "workspace"):
        places = {hit["context"]["where"] for hit in trace["hits"] if hit["store"] == store}
        assert places == {"a.txt in /workspace/c.zip", "the copy kept for comparing changes (b.gz)"}
    assert {gap["example"] for gap in trace["not_searched"]} == {"b.bin in /workspace/c.zip"}


def test_each_run_and_store_that_has_the_content_gets_its_hit(cast, server):
    packed = gzip.compress(VALUE.encode()).hex()
    write = 'python3 -c \'open("{}", "wb").write(bytes.fromhex("{}"))\''
    first = cast.owner.finish(write.format("one.gz", packed))
    second = cast.owner.finish(write.format("two.gz", packed) + "; echo Nobody > changed")
    (server.workspace(second.id) / "changed").write_text(VALUE)
    hits = {(hit["run_id"], hit["store"], hit["context"]["where"]) for hit in cast.officer.trace(value=VALUE)["hits"]}
    assert hits == {
        (first.id, "snapshots", "/workspace/one.gz"),
        (first.id, "workspace", "/workspace/one.gz"),
        (second.id, "snapshots", "/workspace/two.gz"),
        (second.id, "workspace", "/workspace/two.gz"),
        (second.id, "workspace", "/workspace/changed"),
    }
