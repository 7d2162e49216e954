import hashlib

import openai
import pytest

from apps.approvals.models import Approval
from tests.support.installation import eventually

CONTENT = "unreviewed-words\nAKIAIOSFODNN7EXAMPLE\n"
WRITE = "rev seed > outputs/report.txt; cp outputs/report.txt notes.txt"


@pytest.fixture
def handle(cast):
    cast.set_policy(artifact_review=True, approval_policy="never")
    reversed_content = "".join(f"{line[::-1]}\n" for line in CONTENT.splitlines())
    return cast.owner.finish(WRITE, files={"seed": reversed_content})


def download(person, handle, artifact_id=None):
    artifacts = person.sessions.artifacts
    artifact_id = artifact_id or artifacts.list(handle.id).data[0].id
    return artifacts.content(artifact_id, session_id=handle.id).text


def test_the_turn_completes_and_the_artifact_waits_for_its_approval(cast, handle):
    approval = handle.pending()
    assert handle.turn.status == "completed"
    assert approval["kind"] == "export"
    assert approval["action"]["findings"] == ["Line 2: an AWS access key"]
    assert approval["action"]["sha256"] == hashlib.sha256(CONTENT.encode()).hexdigest()
    for person in (cast.owner, cast.admin):
        with pytest.raises(openai.PermissionDeniedError, match=approval["id"]):
            download(person, handle)
    assert cast.reviewer.http.get(f"/api/v1/approvals/{approval['id']}/file").text == CONTENT

    handle.send("sleep 60").cancel()
    assert cast.reviewer.decide(approval).status_code == 200
    assert download(cast.owner, handle) == CONTENT
    handle.send("echo more >> outputs/report.txt").wait()
    with pytest.raises(openai.PermissionDeniedError):
        download(cast.owner, handle)


def test_no_tab_or_route_is_a_way_round(cast, handle):
    approval = handle.pending()["id"]
    run = handle.id
    pages = [
        f"/runs/{run}/{path}"
        for path in ("files/?file=notes.txt", "files/content/?path=notes.txt", "changes/", "patch/")
    ]
    pages += [f"/approvals/{approval}/{path}" for path in ("", "preview/", "file/")]
    routes = [f"/api/v1/runs/{run}/{path}" for path in ("files/content?path=outputs/report.txt", "changes", "patch")]
    for name in ("owner", "operator", "officer", "reviewer"):
        person = getattr(cast, name)
        may_read = name == "reviewer"
        for path in pages:
            assert ("unreviewed" in person.web.get(path).text) == may_read, (name, path)
        for path in routes:
            assert ("unreviewed" in person.http.get(path).text) == may_read, (name, path)
        listings = (f"/api/v1/runs/{run}/files", f"/v1/agents/environments/{run.replace('run_', 'env_')}/files")
        assert {person.http.get(path).status_code for path in listings} == {200 if may_read else 403}

    own = cast.admin.finish("echo unreviewed > a")
    assert cast.admin.http.get(f"/api/v1/runs/{own.id}/patch").status_code == 403


def test_the_final_diff_is_approved_as_it_was_when_submitted(cast, handle):
    submitted = cast.owner.post(f"/runs/{handle.id}/patch/review").json()
    assert cast.owner.post(f"/runs/{handle.id}/patch/review").json()["artifact_id"] == submitted["artifact_id"]
    with pytest.raises(openai.PermissionDeniedError):
        download(cast.owner, handle, submitted["artifact_id"])
    handle.send("echo later >> notes.txt").wait()
    cast.reviewer.decide(submitted["approval"])
    patch = download(cast.owner, handle, submitted["artifact_id"])
    assert "+unreviewed-words" in patch
    assert "later" not in patch


def test_a_denial_outlasts_the_setting_and_a_lapsed_request_is_made_again(cast, handle):
    first = handle.pending()
    Approval.objects.filter(id=first["id"]).update(expires_at="2000-01-01T00:00Z")
    eventually(lambda: handle.approvals[0]["status"] == "expired")
    with pytest.raises(openai.PermissionDeniedError, match="once a reviewer has approved"):
        download(cast.owner, handle)
    cast.reviewer.decide(handle.pending(), "deny", reason="It has a key.")
    cast.set_policy()
    with pytest.raises(openai.PermissionDeniedError, match="It has a key"):
        download(cast.owner, handle)


def test_turning_review_on_holds_earlier_artifacts_too_and_deleting_one_withdraws_its_request(cast):
    handle = cast.owner.finish("echo a > outputs/a")
    assert download(cast.owner, handle) == "a\n"
    cast.set_policy(artifact_review=True)
    with pytest.raises(openai.PermissionDeniedError):
        download(cast.owner, handle)
    [artifact] = cast.owner.sessions.artifacts.list(handle.id)
    assert artifact.sandgate == {"review": "pending", "approval_id": handle.pending()["id"]}
    cast.owner.sessions.artifacts.delete(artifact.id, session_id=handle.id)
    assert handle.approvals[0]["status"] == "cancelled"
