"""A list that is cut puts the most harmful first, and counts all of it."""

import html
import json

import pytest

from apps.core.secret_shapes import findings_in
from tests.approvals.test_auto_review import verdict
from tests.support.installation import eventually
from tests.support.model_server import escalate

BUILD = """
import os, pathlib
os.mkdir("build")
for number in range(600):
    pathlib.Path(f"build/{number}.o").touch()
os.remove("data/app.db")
pathlib.Path("settings").write_text("debug\\n")
"""
FILES = {"build.py": BUILD, "data/app.db": "rows\n", "settings": "safe\n"}
REHEARSED_DELETE = "Deletes files in its rehearsal"


def page_of(cast, approval):
    return html.unescape(cast.reviewer.web.get(f"/approvals/{approval['id']}/").text)


def test_a_delete_among_600_new_files_comes_first_and_is_a_risk_mark(cast):
    approval = cast.owner.start("!python3 build.py", files=FILES).rehearsed()
    first = [(each["path"], each["change"]) for each in approval["rehearsal"]["changes"][:2]]
    assert first == [("data/app.db", "deleted"), ("settings", "modified")]
    assert approval["rehearsal"]["counts"] == {"deleted": 1, "modified": 1, "added": 600}
    assert approval["risks"] == [REHEARSED_DELETE]
    assert "1 file deleted, 1 file modified, 600 files added" in page_of(cast, approval)


def test_a_deleted_folder_is_counted_whole_and_hides_no_other_change(cast):
    setup = ["mkdir -p cache/deep && cd cache/deep && seq 700 | xargs touch"]
    command = "!rm -r cache data/app.db; echo debug > settings; touch new"
    rehearsal = cast.owner.start(command, files=FILES, setup=setup).rehearsed()["rehearsal"]
    paths = [each["path"] for each in rehearsal["changes"]]
    assert paths[0] == "data/app.db"
    assert paths[-2:] == ["settings", "new"]
    assert "+debug" in rehearsal["changes"][-2]["diff"]
    assert rehearsal["counts"] == {"deleted": 701, "modified": 1, "added": 1}


def test_a_model_hears_of_a_rehearsed_delete_and_cannot_approve_it(cast, model):
    judge = model.script(verdict())
    cast.set_policy(auto_review="decide", auto_review_model=judge.name)
    handle = cast.owner.start("Build.", model.script(escalate("python3 build.py")), files=FILES, review="auto_review")
    assert not eventually(lambda: handle.approvals and handle.approvals[0]["auto_review"])["has_decided"]
    brief = json.loads(judge.requests[0]["input"][0]["content"][0]["text"])
    assert brief["risk_marks"] == [REHEARSED_DELETE]
    assert brief["trial_run"]["counts"]["added"] == 600


def test_every_host_that_a_rehearsal_tried_is_counted(cast):
    urls = " ".join(f"http://host{number}.test/" for number in range(60))
    [reason] = cast.owner.start(f"!curl -s {urls}").rehearsed()["rehearsal"]["partial"]
    assert "host49.test" in reason
    assert "and 10 more" in reason


@pytest.mark.parametrize("count", [40, 2100])
def test_the_changes_of_a_run_put_a_delete_before_bulk_and_count_all(cast, count):
    handle = cast.owner.finish(f"mkdir bulk; (cd bulk; seq {count} | xargs touch); rm data/app.db", files=FILES)
    page = cast.owner.web.get(f"/runs/{handle.id}/changes/").text
    assert page.index("data/app.db") < page.index("bulk/")
    assert f"1 file deleted, {count:,} files added" in page


def test_a_patch_under_review_names_a_delete_that_lies_past_its_preview(cast):
    cast.set_policy(artifact_review=True)
    handle = cast.owner.finish("yes $(printf %01000d) | head -n 300 > big; rm data/app.db", files=FILES)
    approval = cast.owner.post(f"/runs/{handle.id}/patch/review").json()["approval"]
    assert approval["risks"] == ["Deletes files"]
    page = page_of(cast, approval)
    assert "1 file deleted, 1 file added" in page
    assert "data/app.db" in page


def test_many_weak_findings_hide_no_private_key():
    passwords = b"password=example123\n" * 30
    key = b"-----BEGIN PRIVATE KEY-----\n" + b"A" * 64 + b"\n"
    findings = findings_in([passwords, b"\n" * 2000, key])
    assert findings[0] == "Line 2031: a private key"
    assert findings[-1] == "And 11 more."
