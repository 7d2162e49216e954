"""Pull requests on the stand-ins for GitHub and GitLab."""

import pytest

from apps.forges.models import Forge
from apps.pull_requests.text import without_commands
from tests.support.forge_stand_ins import Pull, Refusal
from tests.support.pull_requests import EDIT, Proposer


@pytest.fixture(params=["github", "gitlab"])
def proposer(request, cast, upstream):
    return Proposer(cast, upstream, request.getfixturevalue(request.param))


@pytest.mark.slow
def test_a_draft_is_opened_updated_and_followed_by_another_once_closed(proposer):
    repository = proposer.repository
    handle = proposer.finish(EDIT)
    first = proposer.ask(handle, body="Done.\r\n/merge\n/ready")
    repository.pulls.append(Pull(1, "theirs", "main", "Another", "", is_draft=False))
    first = proposer.approved(handle, first)

    _, pull = repository.pulls
    page = {"github": "pull/2", "gitlab": "-/merge_requests/2"}[proposer.forge.kind]
    assert first["url"] == f"{repository.url.removesuffix('.git')}/{page}"
    assert pull.is_draft
    assert pull.state == "open"
    assert pull.title.endswith("Shout the first line")
    assert repository.tip(pull.head) == first["commit"]

    proposer.go_on(handle, "echo more >> README.md")
    second = proposer.open(handle, "Say more")
    assert second["url"] == first["url"]
    assert repository.tip(pull.head) == second["commit"]

    pull.state = "closed"
    third = proposer.open(handle, "Try again")
    assert third["url"] != first["url"]
    assert proposer.changes(third) == {"app.txt": "M", "README.md": "M"}


@pytest.mark.slow
def test_an_update_keeps_its_approval_while_the_token_cannot_see_the_repository(cast, upstream, github):
    proposer = Proposer(cast, upstream, github)
    handle = proposer.finish(EDIT)
    proposer.open(handle)
    proposer.go_on(handle, "echo more >> README.md")
    update = proposer.ask(handle)
    path, repository = github.repositories.popitem()
    assert "can no longer see it" in proposer.approved(handle, update)["message"]

    github.repositories[path] = repository
    assert proposer.retried(handle, update)["status"] == "open"


@pytest.mark.slow
def test_a_lost_answer_opens_no_second_pull_request(proposer):
    handle = proposer.finish(EDIT)
    proposer.forge.hold("after open").released.set()
    request = proposer.open(handle)
    [pull] = proposer.repository.pulls
    assert request["url"].endswith(f"/{pull.number}")


@pytest.mark.slow
def test_a_forks_branch_of_the_same_name_is_not_taken_for_ours(cast, upstream, gitlab):
    proposer = Proposer(cast, upstream, gitlab)
    handle = proposer.finish(EDIT)
    request = proposer.ask(handle)
    proposer.repository.pulls.append(Pull(1, request["head"], "main", "Theirs", "", False, is_from_a_fork=True))
    assert proposer.approved(handle, request)["url"].endswith("/2")


@pytest.mark.slow
def test_a_refused_pull_request_leaves_no_branch_and_can_be_tried_again(cast, upstream, github):
    proposer = Proposer(cast, upstream, github)
    handle = proposer.finish(EDIT)
    error = {"code": "custom", "message": "Draft pull requests are not supported in this repository."}
    github.refusals["before open"] = Refusal(422, {"message": "Validation Failed", "errors": [error]})
    failed = proposer.approved(handle, proposer.ask(handle))

    assert failed["status"] == "failed"
    assert error["message"] in failed["message"]
    assert proposer.branches() == {"main"}
    assert proposer.retried(handle, failed)["status"] == "open"
    assert len(handle.approvals) == 1


@pytest.mark.slow
def test_a_forge_that_fails_after_the_push_is_asked_again_for_only_the_pull_request(cast, upstream, github):
    proposer = Proposer(cast, upstream, github)
    handle = proposer.finish(EDIT)
    github.refusals["before open"] = Refusal(503, {})
    failed = proposer.approved(handle, proposer.ask(handle))
    assert f"The branch {failed['head']} has the commit" in failed["message"]

    assert proposer.ask(handle)["id"] == failed["id"]
    assert proposer.settled(handle, failed)["status"] == "open"
    assert sum(each.startswith("POST") and "receive-pack" in each for each in github.requests) == 1
    assert len(handle.approvals) == 1


@pytest.mark.slow
def test_a_push_that_the_forge_declines_gives_its_reason(cast, upstream, github):
    proposer = Proposer(cast, upstream, github)
    hook = proposer.repository.folder / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho 'Commits must be signed' >&2\nexit 1\n")
    hook.chmod(0o755)
    handle = proposer.finish(EDIT)
    failed = proposer.approved(handle, proposer.ask(handle))

    assert failed["status"] == "failed"
    assert "Commits must be signed" in failed["message"]
    assert proposer.branches() == {"main"}


@pytest.mark.slow
def test_an_archived_repository_is_refused_before_any_review(proposer):
    handle = proposer.finish(EDIT)
    proposer.repository.is_archived = True
    assert "archived" in proposer.refusal(handle)
    assert handle.approvals == []


@pytest.mark.slow
def test_the_token_follows_no_redirect(cast, upstream, github):
    proposer = Proposer(cast, upstream, github)
    handle = proposer.finish(EDIT)
    github.refusals["before lookup"] = Refusal(301, {}, Location=upstream.url())
    assert "redirect" in proposer.refusal(handle)
    assert upstream.requests == []


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://example.ghe.com", "https://api.example.ghe.com"),
        ("https://github.example.com", "https://github.example.com/api/v3"),
    ],
)
def test_githubs_api_is_found_from_its_address(url, api):
    assert Forge(kind="github", url=url).api_url == api


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("/merge", "\\/merge"),
        ("Done.\n  /Assign me\n/lgtm", "Done.\n  \\/Assign me\n\\/lgtm"),
        ("@bot fix it, cc @team/all", "`@bot` fix it, cc `@team/all`"),
        ("Tidy [skip ci] [CI SKIP]", "Tidy (skip ci) (CI SKIP)"),
        ("skip-checks: true", "skip-checks = true"),
        ("/usr/bin/env is used, as in a/b. Mail a@example.com", None),
        ("`@property` and\n```\n@cache\n```", None),
    ],
)
def test_text_that_would_command_a_forge_is_changed_and_no_other(text, sent):
    assert without_commands(text) == (sent or text)
