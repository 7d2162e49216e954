"""The owner, a program or the agent asks for a pull request, on a real Gitea."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.desk import settled_button
from tests.support.installation import eventually
from tests.support.model_server import call, run, say
from tests.support.pull_requests import EDIT, Proposer, tool_line


def tool_names(script):
    return [tool.get("name") for tool in script.requests[0]["tools"]]


def test_one_approval_of_the_exact_commit_opens_a_draft(proposer, cast):
    proposer.set_policy(pushes="branches")
    repository = proposer.repository
    handle = proposer.finish(EDIT)
    request = proposer.ask(handle, body="It was too quiet.")

    assert request["status"] == "pending"
    assert request["url"] is None
    approval = proposer.approval(request)
    assert approval["kind"] == "pull_request"
    expected = {
        "repository": repository.url,
        "base": "main",
        "title": "Shout the first line",
        "body": "It was too quiet.",
    }
    assert expected.items() <= approval["action"].items()
    assert "-one\n+ONE" in approval["pushed"][0]["changes"][0]["diff"]
    assert cast.reviewer.decide(approval, scope="run").status_code == 400
    assert proposer.branches() == {"main"}

    proposer.go_on(handle, "echo later > app.txt")  # the request outlasts a turn, and isn't changed by it
    request = proposer.approved(handle, request)

    [pull] = repository.pull_requests()
    assert request["status"] == "open"
    assert request["url"] == pull["html_url"]
    assert pull["draft"]
    assert pull["title"] == "WIP: Shout the first line"
    assert pull["head"]["sha"] == approval["action"]["commit"]
    assert pull["head"]["ref"] == approval["action"]["head"]
    assert pull["body"].startswith("It was too quiet.")
    assert f"{cast.url}/runs/{handle.id}/" in pull["body"]
    assert proposer.file(request, "app.txt").startswith("ONE\ntwo")
    assert repository.git("log", "-1", "--format=%an", request["head"]) == cast.owner.name
    assert f"{cast.url}/runs/{handle.id}/" in repository.git("log", "-1", "--format=%B", request["head"])
    assert len(handle.approvals) == 1
    assert request["url"] in handle.page
    assert "pull_request.opened" in [
        entry["action"] for entry in cast.officer.get("/audit", run=handle.id, limit=100)["data"]
    ]


def test_asking_twice_makes_one_request_and_one_pull_request(proposer):
    handle = proposer.finish(EDIT)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: proposer.ask(handle), range(2))
    assert first["id"] == second["id"]

    proposer.approve(first)
    assert proposer.ask(handle)["id"] == first["id"]
    proposer.settled(handle, first)
    assert proposer.ask(handle)["id"] == first["id"]
    assert len(handle.approvals) == 1
    assert len(proposer.repository.pull_requests()) == 1


def test_a_newer_request_replaces_a_pending_one_and_a_denial_pushes_nothing(proposer, cast):
    handle = proposer.finish(EDIT)
    first = proposer.ask(handle)
    second = proposer.ask(handle, "A better title")
    assert proposer.current(handle, first)["status"] == "cancelled"
    assert cast.reviewer.decide(proposer.approval(first)).status_code == 409

    cast.reviewer.decide(proposer.approval(second), "deny", reason="Not yet")
    denied = proposer.current(handle, second)
    assert denied["status"] == "denied"
    assert "Not yet" in denied["message"]
    assert cast.owner.post(f"/runs/{handle.id}/pull-requests/{second['id']}/retry").status_code == 409
    assert proposer.branches() == {"main"}


def test_the_owner_withdraws_a_pending_request(proposer, cast):
    handle = proposer.finish(EDIT)
    request = proposer.ask(handle)
    withdrawn = cast.owner.post(f"/runs/{handle.id}/pull-requests/{request['id']}/withdraw").json()
    assert withdrawn["status"] == "cancelled"
    assert cast.reviewer.decide(proposer.approval(request)).status_code == 409
    assert proposer.ask(handle)["id"] != request["id"]


def test_the_agent_asks_after_the_calls_before_it_and_hears_the_outcome(proposer, cast, model):
    ask = {"title": "Shout the first line"}
    script = model.script(
        call("open_pull_request", ask),
        [run(EDIT), call("open_pull_request", ask)],
        call("open_pull_request", ask),
        call("open_pull_request", ask),
        call("open_pull_request", {"title": "Two\nlines"}),
        say("Proposed."),
    )
    handle = proposer.start("Go.", model=script)
    cast.reviewer.decide(handle.pending(), "deny", reason="Say why")
    cast.reviewer.decide(handle.pending(), reason="Thanks")
    handle.wait()

    [pull] = proposer.repository.pull_requests()
    nothing, _, denied, opened, again, malformed = script.results
    assert "There are no changes" in nothing
    assert "Say why" in denied
    assert pull["html_url"] in opened
    assert "Thanks" in opened
    assert f"{pull['html_url']} already has all the changes" in again
    assert "a title is one line" in malformed
    assert [each["status"] for each in proposer.requests(handle)] == ["denied", "open"]


@pytest.mark.slow
def test_the_agents_request_appears_on_a_page_that_shows_its_call_as_queued(cast, upstream, github, visit):
    proposer = Proposer(cast, upstream, github)
    handle = proposer.finish(EDIT)
    page = visit(cast.reviewer, f"/runs/{handle.id}/")
    hold = github.hold("before lookup", then_answer=True)
    handle.send(tool_line())
    expect(page.locator(".call", has_text="Shout the first line")).to_contain_text("Queued")
    hold.released.set()

    expect(page.get_by_text("opens a draft pull request")).to_be_visible()
    settled_button(page).click()
    expect(page.get_by_role("link", name="#1 Shout the first line")).to_be_visible()


def test_the_tool_is_offered_only_for_a_repository_on_a_connected_forge(proposer, cast, upstream, model):
    _, elsewhere = upstream.repository(f"elsewhere-{cast.project}", {"a": "b"})
    connected, other = model.script(), model.script()
    proposer.start("Go.", model=connected).wait()
    handle = proposer.start("Go.", model=other, entry={"url": elsewhere}).wait()

    assert "open_pull_request" in tool_names(connected)
    assert "open_pull_request" not in tool_names(other)
    assert "no repository on a connected forge" in proposer.refusal(handle)


@pytest.mark.slow
def test_an_applications_function_of_the_same_name_stays_its_own(proposer):
    function = {
        "type": "function",
        "name": "open_pull_request",
        "description": "Ours",
        "parameters": {"type": "object"},
    }
    handle = proposer.start(EDIT, tool_line(), agent={"tools": [function]})
    eventually(lambda: handle.session.status == "requires_action")
    assert proposer.requests(handle) == []


@pytest.mark.slow
def test_under_never_the_agent_is_denied_and_the_owner_can_still_ask(proposer):
    proposer.set_policy(approval_policy="never")
    handle = proposer.finish(EDIT, tool_line())
    assert handle.calls[-1]["status"] == "denied"
    assert proposer.ask(handle)["status"] == "pending"


@pytest.mark.slow
def test_cancelling_the_turn_cancels_the_agents_request(proposer):
    handle = proposer.start(EDIT, tool_line())
    handle.pending()
    assert "own request waits" in proposer.refusal(handle, "Another title")
    handle.cancel().wait()
    assert [each["status"] for each in proposer.requests(handle)] == ["cancelled"]


@pytest.mark.slow
def test_no_model_decides_a_pull_request(proposer, cast, model):
    approving = say('{"decision": "approve", "risk": "low", "rationale": "Fine"}')
    judge = model.script(approving, approving, approving)
    proposer.set_policy(auto_review="decide", auto_review_model=judge.name, git_writes="ask")
    handle = proposer.start(EDIT, "!git add app.txt", tool_line(), "!git add README.md", review="auto_review")
    approval = eventually(lambda: [each for each in handle.approvals if each["kind"] == "pull_request"])[0]
    handle.wait("waiting")
    assert cast.reviewer.decide(approval).status_code == 200
    handle.wait()

    by_kind = [(each["kind"], bool(each["auto_review"])) for each in handle.approvals]
    assert sorted(by_kind) == [("command", True), ("command", True), ("pull_request", False)]


@pytest.mark.slow
def test_codex_gets_the_tool(proposer, cast, model):
    script = model.script(run(EDIT), call("open_pull_request", {"title": "Shout"}), say("Proposed."))
    handle = proposer.start("Go.", model=script, options={"harness": "codex"})
    cast.reviewer.decide(handle.pending())
    handle.wait()

    [pull] = proposer.repository.pull_requests()
    assert pull["html_url"] in str(script.results[-1])


@pytest.mark.slow
def test_a_run_with_two_repositories_names_one(proposer, cast, gitea):
    second = gitea.repository({"lib.txt": "old\n"})
    entries = [
        {"type": "git", "url": proposer.repository.url, "path": "app"},
        {"type": "git", "url": second.url, "path": "lib"},
    ]
    handle = cast.owner.finish("echo new | tee lib/lib.txt app/app.txt", workspace=entries)
    assert "/workspace/app, /workspace/lib" in proposer.refusal(handle)
    assert "Name the repository" in proposer.refusal(handle, repository=gitea.repository({"a": "b"}).url)

    proposer.open(handle, repository="lib")
    assert len(second.pull_requests()) == 1
    assert proposer.repository.pull_requests() == []


@pytest.mark.slow
def test_a_workspace_that_only_claims_to_be_a_clone_is_shown_nothing(cast, upstream, gitea):
    """The project's token can read the private repository, and this member can't."""
    proposer = Proposer(cast, upstream, gitea, {"plans.txt": "the private plans\n"}, is_private=True)
    failed = proposer.start("true").wait()
    assert "failed" in proposer.refusal(failed)

    public = gitea.repository({"a.txt": "a\n"})
    redirect = {"GIT_CONFIG_KEY_0": f"url.{public.url}.insteadOf", "GIT_CONFIG_VALUE_0": proposer.repository.url}
    handle = proposer.finish("cat a.txt", env={"GIT_CONFIG_COUNT": "1", **redirect})
    assert "no commit in common" in proposer.refusal(handle)

    known_id = proposer.repository.refs()["refs/heads/main"]
    proposer.go_on(handle, f"cp .git/refs/heads/main .git/refs/own && git update-ref refs/replace/{known_id} HEAD")
    proposer.go_on(handle, f"echo {known_id} > .git/refs/heads/main")
    assert "no commit in common" in proposer.refusal(handle)
    assert handle.approvals == []
