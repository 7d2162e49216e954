"""What comes between an approval and the forge: a changed base, a bad token, an outage, a stop or an erasure."""

import pytest
from django.conf import settings

from apps.pull_requests.models import PullRequest
from apps.pull_requests.stages import hold_after_restore
from apps.sealing.models import BlobChunk
from tests.support.installation import eventually, processes_with
from tests.support.pull_requests import EDIT, Proposer
from tests.support.upstream import git

pytestmark = pytest.mark.slow


def test_a_base_that_moved_on_still_gets_the_approved_commit(proposer):
    handle = proposer.finish(EDIT)
    request = proposer.ask(handle)
    proposer.repository.push({"upstream.txt": "a\n"})
    request = proposer.approved(handle, request)

    assert request["status"] == "open"
    assert "main has moved on" in request["message"]
    assert proposer.repository.git("rev-parse", request["head"]) == request["commit"]
    assert proposer.changes(request) == {"app.txt": "M"}


def test_a_rewritten_or_deleted_base_gets_nothing_until_it_is_restored(proposer, gitea):
    repository = proposer.repository
    start = repository.push({"dropped.txt": "a\n"}, "release/1")
    handle = proposer.finish(EDIT, entry={"ref": "release/1"})
    request = proposer.ask(handle)

    gitea.git(repository.clone, "push", "--quiet", "--force", repository.url, f"{start}^:refs/heads/release/1")
    assert "was rewritten" in proposer.approved(handle, request)["message"]
    gitea.git(repository.clone, "push", "--quiet", repository.url, ":refs/heads/release/1")
    assert "release/1 is gone. Nothing was pushed." in proposer.retried(handle, request)["message"]
    assert proposer.branches() == {"main"}

    gitea.git(repository.clone, "push", "--quiet", repository.url, f"{start}:refs/heads/release/1")
    assert proposer.retried(handle, request)["status"] == "open"
    assert len(handle.approvals) == 1


def test_an_attempt_finds_the_pull_request_that_a_crashed_one_opened(proposer):
    proposer.repository.push({"release.txt": "a\n"}, "release/1")
    handle = proposer.finish(EDIT, entry={"ref": "release/1"})
    request = proposer.open(handle)
    proposer.repository.api("PATCH", "/pulls/1", state="closed")  # so Gitea would take a second one
    PullRequest.objects.filter(id=request["id"]).update(stage="sending", number=None, sealed_url=b"")

    assert proposer.settled(handle, request)["url"] == request["url"]
    assert len(proposer.repository.pull_requests()) == 1


def test_someone_elses_branch_of_the_same_name_is_left_alone(proposer):
    handle = proposer.finish(EDIT)
    request = proposer.ask(handle)
    git(proposer.repository.clone, "branch", "theirs")
    proposer.forge.git(proposer.repository.clone, "push", "-q", proposer.repository.url, f"theirs:{request['head']}")
    before = proposer.repository.refs()

    assert proposer.approved(handle, request)["status"] == "cancelled"
    assert proposer.repository.refs() == before
    assert proposer.repository.pull_requests() == []


def test_a_revoked_or_read_only_token_fails_and_a_new_one_needs_no_new_approval(proposer, gitea):
    handle = proposer.finish(EDIT)
    request = proposer.ask(handle)
    gitea.revoke(proposer.token)
    assert "revoked" in proposer.refusal(handle, "Another title")
    failed = proposer.approved(handle, request)
    assert failed["status"] == "failed"
    assert "revoked. An admin can replace it. Nothing was pushed." in failed["message"]
    assert failed["message"] in handle.page

    proposer.connect(gitea.token("read:repository", "read:user"))
    refused = proposer.retried(handle, request)["message"]
    assert "may write to this repository" in refused
    assert "Nothing was pushed." in refused
    assert "write:repository" in proposer.refusal(handle, "Another title")
    assert proposer.branches() == {"main"}

    proposer.connect()
    proposer.go_on(handle, "rm -rf .git app.txt")
    assert proposer.retried(handle, request)["status"] == "open"
    assert proposer.file(request, "app.txt").startswith("ONE")
    assert len(handle.approvals) == 1


def test_the_agent_tries_again_once_a_forge_that_was_down_is_back(proposer, gitea):
    handle = proposer.finish(EDIT)
    request = proposer.ask(handle)
    with gitea.down():
        assert "can't be reached" in proposer.refusal(handle, "Another title")
        assert "can't be reached" in proposer.approved(handle, request)["message"]

    proposer.go_on(handle, '@open_pull_request {"title": "Shout the first line"}')
    assert proposer.current(handle, request)["status"] == "open"
    assert len(handle.approvals) == 1


def test_a_stop_cancels_a_pending_request_and_one_that_failed(proposer, cast, gitea):
    pending, failed = proposer.finish(EDIT), proposer.finish(EDIT)
    requests = {handle: proposer.ask(handle) for handle in (pending, failed)}
    gitea.revoke(proposer.token)
    proposer.approved(failed, requests[failed])
    proposer.connect()

    for handle, request in requests.items():
        cast.operator.post(f"/runs/{handle.id}/stop", reason="Not this")
        assert "This run is stop" in proposer.refusal(handle)
        handle.wait("stopped")
        assert "Open a pull request" not in handle.page
        assert "This run is stopped" in cast.owner.web.get(f"/runs/{handle.id}/pull-requests/new/").text
        cast.operator.post(f"/runs/{handle.id}/resume")
        assert "Open a pull request" in handle.page
        assert proposer.current(handle, request)["status"] == "cancelled"
        assert cast.owner.post(f"/runs/{handle.id}/pull-requests/{request['id']}/retry").status_code == 409
    assert proposer.branches() == {"main"}


@pytest.mark.parametrize("ending", ["stop", "halt", "erasure"])
def test_an_approved_commit_that_is_not_pushed_yet_stays_in(cast, upstream, github, ending):
    proposer = Proposer(cast, upstream, github)
    handle = proposer.finish(EDIT)
    request = proposer.ask(handle)
    hold = github.hold("before fetch")
    proposer.approve(request)
    assert hold.reached.wait(60)

    if ending == "erasure":
        cast.officer.erase(handle, until="running")
        eventually(lambda: not PullRequest.objects.filter(id=request["id"]).exists())
    else:
        scope = {"everything": True} if ending == "halt" else {"run_ids": [handle.id]}
        assert cast.operator.post("/stops", reason="Not this", **scope).is_success
        assert "Nothing was pushed" in proposer.settled(handle, request)["message"]
    eventually(lambda: not processes_with(f"GIT_DIR={settings.DATA.temporary}", "environ"))
    hold.released.set()
    assert not [each for each in github.requests if "receive-pack" in each]


def test_a_paused_run_sends_its_commit_only_once_it_is_resumed(proposer, cast):
    paused, other = proposer.finish(EDIT), proposer.finish(EDIT)
    request = proposer.ask(paused)
    assert cast.operator.post(f"/runs/{paused.id}/pause").is_success
    proposer.approve(request)
    sent_later = proposer.open(other)
    assert proposer.branches() == {"main", sent_later["head"]}

    cast.operator.post(f"/runs/{paused.id}/resume")
    assert proposer.settled(paused, request)["status"] == "open"


def test_a_restored_backup_sends_nothing_by_itself(proposer, cast):
    handle = proposer.finish(EDIT)
    request = proposer.ask(handle)
    assert cast.operator.post(f"/runs/{handle.id}/pause").is_success  # as if the backup were taken at this point
    proposer.approve(request)
    hold_after_restore()
    cast.operator.post(f"/runs/{handle.id}/resume")

    assert "restored from a backup" in proposer.settled(handle, request)["message"]
    assert proposer.branches() == {"main"}
    assert proposer.retried(handle, request)["status"] == "open"


def test_its_commit_is_traced_and_erased_and_the_forges_copy_is_listed(proposer, cast):
    handle = proposer.finish(r"printf '\0%s-%s' kestrel 4471 > people.bin")
    request = proposer.ask(handle)
    proposer.go_on(handle, "rm people.bin")
    hits = cast.officer.get(f"/traces/{cast.officer.trace('kestrel-4471')['id']}/hits")["data"]
    assert "pull_requests" in [hit["store"] for hit in hits]
    copy = f"Pull request #1 on {proposer.forge.entry}"
    assert copy not in str(cast.officer.get(f"/runs/{handle.id}/data-map"))

    proposer.approved(handle, request)
    assert copy in str(cast.officer.get(f"/runs/{handle.id}/data-map"))
    erasure = cast.officer.erase(handle, until="running")
    assert copy in [each["label"] for each in erasure["outside_copies"]]
    eventually(lambda: not PullRequest.objects.filter(id=request["id"]).exists())
    eventually(lambda: not BlobChunk.objects.filter(blob_id=request["id"]).exists())
