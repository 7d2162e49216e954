"""A base branch is rewritten to purge a file, after a run has cloned it. No pull request brings the file back."""

import re

import pytest

from tests.support.pull_requests import EDIT
from tests.support.upstream import commit, git

pytestmark = pytest.mark.slow


@pytest.fixture
def handle(proposer):
    proposer.repository.push({"leaked.txt": "a key\n"})
    return proposer.finish(EDIT, network="enabled")


def purge(proposer):
    repository = proposer.repository
    git(repository.clone, "reset", "--quiet", "--hard", "HEAD^")
    commit(repository.clone, {"upstream.txt": "a\n"})
    proposer.forge.git(repository.clone, "push", "--quiet", "--force", repository.url, "HEAD:refs/heads/main")


def command_in(advice):
    return re.search("`(.+)`", advice)[1]


def test_asking_is_refused_until_the_work_is_rebased_as_advised(proposer, handle):
    purge(proposer)
    advice = proposer.refusal(handle)
    assert "main was rewritten" in advice
    proposer.go_on(handle, "git commit -qam One && git fetch -q")  # now only the reflog tells
    assert proposer.refusal(handle) == advice
    assert handle.approvals == []

    proposer.go_on(handle, command_in(advice))
    assert proposer.changes(proposer.open(handle)) == {"app.txt": "M"}


def test_an_update_is_refused_until_its_pull_request_is_closed(proposer, handle):
    first = proposer.open(handle)
    proposer.go_on(handle, "echo more >> README.md && git update-ref -d refs/remotes/origin/main")
    update = proposer.ask(handle)
    purge(proposer)
    assert "close the pull request, and ask for a new one" in proposer.approved(handle, update)["message"]

    advice = proposer.refusal(handle)  # only the earlier requests tell
    assert "Close the pull request" in advice
    assert proposer.refusal(handle, "Another title") == advice
    proposer.go_on(handle, command_in(advice))
    assert "Close the pull request" in proposer.refusal(handle)
    assert proposer.repository.git("rev-parse", first["head"]) == first["commit"]

    proposer.repository.api("PATCH", "/pulls/1", state="closed")
    assert proposer.changes(proposer.open(handle)) == {"app.txt": "M", "README.md": "M"}
