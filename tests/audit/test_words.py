"""Who approved what, and what did it do? Each kind of approval is really made, and then read in every format."""

import json
import re

import pytest
from django.utils import timezone

from apps.approvals.models import Approval
from tests.audit.exports import export, words_in_each_format
from tests.support.installation import eventually
from tests.support.model_server import call, escalate, patch, say, type_in
from tests.support.pull_requests import EDIT, Proposer, tool_line
from tests.support.pushing import NEW_BRANCH, Pusher
from tests.ways_in.test_mcp import PAY, allow, start, use
from tests.ways_in.test_previews import fetch


def decisions(cast, handle):
    """Return who, what and the result. The run must be at rest, or its exports would differ."""
    words_in_each_format(cast.officer, run=handle.id)
    entries = cast.officer.get("/audit", run=handle.id, action="group:decisions")["data"]
    return [(entry["actor"], entry["description"], entry["result"]) for entry in entries]


def result_of(cast, handle, action):
    return cast.officer.get("/audit", run=handle.id, action=action)["data"][-1]["result"]


def decide_next(cast, handle, *arguments, **fields):
    cast.reviewer.decide(handle.pending(), *arguments, **fields).raise_for_status()


def wait_for_connections_to_end(cast, handle):
    eventually(lambda: not any("still open" in entry["result"] for entry in cast.audit(handle.wait())))


def test_a_command_has_its_exit_code_and_a_denied_one_was_not_run(cast):
    handle = cast.owner.start("!touch a b; exit 3\n!rm -r data")
    cast.reviewer.decide(handle.rehearsed(), reason="It is routine.")
    decide_next(cast, handle, "deny", reason="We need that.")
    name = cast.reviewer.name
    assert decisions(cast, handle.wait()) == [
        (
            name,
            "Approved a command with escalated access: touch a b; exit 3",
            "Ended with exit code 3. In its rehearsal: 2 files added.",
        ),
        (name, "Denied a command with escalated access: rm -r data", f"Not run: {name} denied it."),
    ]
    reasons = [entry["reason"] for entry in cast.audit(handle) if entry["actor"] == name]
    assert reasons == ["It is routine.", "We need that."]
    assert result_of(cast, handle, "approval.used").startswith(f"Approved by {name}. Ended with exit code 3.")


def test_a_row_follows_its_command_from_waiting_to_running_to_stopped(cast):
    cast.set_policy(rehearsal=False)
    handle = cast.owner.start("!echo started; sleep 600")
    handle.pending()
    assert result_of(cast, handle, "approval.requested") == "Not run yet: it waits for a reviewer."
    decide_next(cast, handle)
    handle.wait_for_output("started")
    assert result_of(cast, handle, "approval.approved") == "Still running."
    cast.operator.post(f"/runs/{handle.id}/stop", reason="Enough")
    [(_, _, result)] = decisions(cast, handle.wait("stopped"))
    assert re.match(r"Cancelled\. \w|Ended with exit code (137|-9)", result)


def test_an_approved_command_that_never_ran_says_why(cast, server):
    cast.set_policy(rehearsal=False)
    handle = cast.owner.start("!sh job.sh", files={"job.sh": "echo one"})
    first = handle.pending()
    (server.workspace(handle.id) / "job.sh").write_text("echo two")
    cast.reviewer.decide(first)
    second = eventually(lambda: (pending := handle.pending())["id"] != first["id"] and pending)
    cast.set_policy(approval_policy="never")
    cast.reviewer.decide(second)
    stale, forbidden = (result for _, _, result in decisions(cast, handle.wait()))
    assert stale == "Not run: its files changed or were lost first, so this request no longer counted."
    assert forbidden.startswith("Denied by policy, and not run. ")


def test_an_expired_and_a_cancelled_request_were_not_run(cast):
    cast.set_policy(rehearsal=False)
    handle = cast.owner.start("!true\n!false")
    Approval.objects.filter(id=handle.pending()["id"]).update(expires_at=timezone.now())
    eventually(lambda: len(handle.approvals) == 2)
    handle.cancel().wait()
    assert result_of(cast, handle, "approval.expired") == "Not run: the request expired before it was approved."
    assert result_of(cast, handle, "approval.cancelled") == "Not run: the request was cancelled."


def test_two_people_and_their_grant_are_named_on_each_row(cast):
    cast.set_policy(rehearsal=False, approvals_required=2)
    first, second = cast.reviewer.name, cast.admin.name
    handle = cast.owner.start("!true")
    decide_next(cast, handle, scope="project")
    assert result_of(cast, handle, "approval.partly") == "Not run yet: it waits for a reviewer."
    cast.admin.decide(handle.pending(), scope="project")
    handle.wait()
    later = cast.teammate.finish("!true")
    cast.admin.http.delete(f"/api/v1/grants/{cast.project.grants.get().id}").raise_for_status()
    command = "a command with escalated access"
    ended = "Ended with exit code 0."
    assert decisions(cast, handle) == [
        (first, f"Approved {command}, as one of several reviewers: true", f"Approved by {first} and {second}. {ended}"),
        (second, f"Approved {command}, together with {first}, and made a grant for the project: true", ended),
        (second, f"Made a grant for the project, together with {first}: true", f"Used 1 time. Revoked by {second}."),
    ]
    assert decisions(cast, later) == [
        ("system", f"Allowed {command} under a grant from {first} and {second}: true", ended)
    ]
    [revoked] = cast.officer.get("/audit", action="grant.revoked")["data"]
    assert revoked["description"] == f"Revoked a grant from {first} and {second}"


def test_a_waiting_request_that_a_new_grant_answers_names_its_maker(cast):
    cast.set_policy(rehearsal=False)
    waiting, handle = cast.teammate.start("!true"), cast.owner.start("!true")
    waiting.pending()
    decide_next(cast, handle, scope="project")
    words = f"Approved a command with escalated access under a grant from {cast.reviewer.name}: true"
    assert decisions(cast, waiting.wait())[0] == ("system", words, "Ended with exit code 0.")


def test_auto_review_is_named_as_a_model_and_can_be_filtered_for(cast, model):
    judge = model.script(say(json.dumps({"risk": "low", "decision": "approve", "rationale": "It is harmless."})))
    cast.set_policy(auto_review="decide", auto_review_model=judge.name)
    handle = cast.owner.finish("!true", review="auto_review")
    assert decisions(cast, handle) == [
        (
            f"model:{judge.name}",
            "Approved a command with escalated access by auto-review: true",
            "Ended with exit code 0. In its rehearsal: no file changed.",
        )
    ]
    assert [entry["reason"] for entry in cast.officer.get("/audit", actor="model:")["data"]] == ["It is harmless."]


def test_a_patch_lists_its_files_and_typed_input_is_shown(cast, model):
    cast.set_policy(sandbox_mode="read-only", rehearsal=False)
    script = model.script(
        patch("*** Add File: a.txt\n+a\n*** Add File: b.txt\n+b"),
        patch("*** Delete File: missing.txt"),
        escalate("sh", tty=True, yield_time_ms=100),
        type_in("exit 4\n", yield_time_ms=20_000),
    )
    handle = cast.owner.start("Go", script)
    for _ in range(4):
        decide_next(cast, handle)
    applied, failed, shell, typed = (row[1:] for row in decisions(cast, handle.wait()))
    assert applied == (
        "Approved a patch with escalated access: a.txt, b.txt",
        "Applied. 2 files changed: a.txt, b.txt.",
    )
    assert failed[1].startswith(("Failed.", "Ended with exit code 1."))
    assert shell[1] == "Ended with exit code 4."
    assert typed == ("Approved input to a command with escalated access: type 'exit 4\\n' into: sh", "Completed.")


def test_a_connection_a_credential_and_a_request_say_what_went_out(cast, upstream):
    rule = {"host": "api.test", "methods": ["POST"], "path": "/send", "decision": "ask"}
    cast.set_policy(network=upstream.network(requests=[rule]))
    credential = cast.admin.add_credential("a-secret-value", upstream.entry(), ask_on_first_use=True)
    commands = [
        f'curl -sS -H "Key: $TOKEN" {upstream.url()}',
        f"curl -sS -d one {upstream.url(path='/send')}",
        f"curl -sS {upstream.url('other.test')}",
    ]
    handle = cast.owner.start("\n".join(commands), network="enabled", vault_ids=[credential.vault_id])
    for decision in ("approve", "approve", "approve", "deny"):
        decide_next(cast, handle, decision)
    wait_for_connections_to_end(cast, handle)
    connected, used, sent, refused = (row[1:] for row in decisions(cast, handle))
    moved = r"\d connections? made\. [1-9][\d,]* bytes sent and [1-9][\d,]* received\."
    assert connected[0] == f"Approved a connection: {upstream.entry()}"
    assert re.fullmatch(f"At least {moved}", connected[1])
    assert used[0] == f"Approved the use of a credential: Deploy token with {upstream.entry()}"
    assert re.fullmatch(moved, used[1])
    assert sent == (
        f"Approved an HTTP request: POST {upstream.entry()}/send",
        "Sent. The host answered with status 200.",
    )
    assert refused[1] == f"Not connected: {cast.reviewer.name} denied it."


@pytest.mark.slow
def test_a_retry_that_used_a_credential_is_not_reported_as_no_connection(cast, upstream):
    cast.set_policy(network=upstream.network())
    credential = cast.admin.add_credential("a-secret-value", upstream.entry(), ask_on_first_use=True)
    fetch = f'curl -sS -H "Key: $TOKEN" {upstream.url()}'
    handle = cast.owner.finish(f"{fetch} -m 1", network="enabled", vault_ids=[credential.vault_id])
    decide_next(cast, handle)
    handle.send(fetch)
    decide_next(cast, handle)
    wait_for_connections_to_end(cast, handle)
    assert len(upstream.requests) == 1
    (_, _, of_host), (_, _, of_credential) = decisions(cast, handle)
    assert of_host == "No connection is counted under it. One that used a credential counts under that one's approval."
    assert of_credential.startswith("1 connection made.")


@pytest.mark.slow
def test_a_push_names_its_branch_and_repository(cast, upstream, gitea):
    pusher = Pusher(cast, upstream, gitea)
    handle = pusher.start(NEW_BRANCH, "git push -q origin fix")
    decide_next(cast, handle)
    wait_for_connections_to_end(cast, handle)
    [(_, description, result)] = decisions(cast, handle)
    assert description == f"Approved a push: fix to {handle.approvals[0]['action']['repository']}"
    assert result == "Sent. The host answered with status 200."


@pytest.mark.slow
@pytest.mark.parametrize("by_agent", [False, True])
def test_a_pull_request_has_its_address_and_its_changes(cast, upstream, gitea, by_agent):
    proposer = Proposer(cast, upstream, gitea)
    if by_agent:
        handle = proposer.start(EDIT, tool_line())
        decide_next(cast, handle)
    else:
        handle = proposer.finish(EDIT)
        proposer.open(handle)
    wait_for_connections_to_end(cast, handle)
    [request] = proposer.requests(handle)
    [(_, description, result)] = decisions(cast, handle)
    assert description.startswith("Approved a pull request: Shout the first line (")
    assert request["url"] in result
    assert result.endswith("(1 file modified)")


def test_a_download_and_a_preview_say_who_took_them_up(cast):
    cast.set_policy(artifact_review=True)
    handle = cast.owner.finish("echo a > outputs/report.txt")
    decide_next(cast, handle)
    assert result_of(cast, handle, "approval.approved") == "Nobody has downloaded it."
    artifacts = cast.owner.sessions.artifacts
    for _ in range(2):
        artifacts.content(artifacts.list(handle.id).data[0].id, session_id=handle.id)
    cast.owner.post(f"/runs/{handle.id}/previews", port=8080)
    decide_next(cast, handle)
    fetch(cast.owner.get(f"/runs/{handle.id}/previews")["data"][0]["url"])
    download, preview = (row[1:] for row in decisions(cast, handle))
    assert re.fullmatch(r"Approved a download: \S*outputs/report\.txt", download[0])
    assert download[1] == f"Downloaded by {cast.owner.name} (2 times)."
    assert preview == (
        "Approved a preview: port 8080, for 60 minutes",
        f"Opened in a browser by {cast.owner.name}. The port is open now.",
    )


def test_an_mcp_call_and_a_function_show_their_arguments(cast, model, mail):
    allow(cast, mail, tools={"pay": {"class": "commit"}})
    handle = start(cast, model.script(use("send", to="a", body="b"), call("pay", {"cents": 5})), mail.tool(), PAY)
    for _ in range(2):
        decide_next(cast, handle)
    eventually(lambda: handle.session.status == "requires_action")
    assert [(each["description"], each["result"]) for each in cast.audit(handle) if "approved" in each["action"]] == [
        ('Approved an MCP call: mail/send {"to": "a", "body": "b"}', "Completed."),
        ('Approved a function call: pay {"cents": 5}', "Handed to the application, which has sent no result yet."),
    ]


def test_a_row_is_one_line_that_shows_hidden_characters_and_counts_what_it_cuts(cast, model):
    cast.set_policy(rehearsal=False)
    handle = cast.owner.start("Go", model.script(escalate("true\n# \u202ezoë\r" + "x" * 3000)))
    decide_next(cast, handle, "deny")
    [(_, description, _)] = decisions(cast, handle.wait())
    assert "true ⏎ # <U+202E>zoë<U+000D>xxx" in description
    assert description.endswith("x… (1,012 more characters)")


@pytest.mark.slow
def test_after_an_erasure_no_row_of_any_run_quotes_the_erased_one(cast):
    cast.set_policy(rehearsal=False)
    handle = cast.owner.start("!echo shared zoe-mueller")
    decide_next(cast, handle, scope="project", prefix=["echo", "shared"], reason="For zoe-mueller")
    handle.wait()
    other = cast.teammate.finish("!echo shared again")
    assert b"zoe-mueller" in export(cast.officer, "csv", run=handle.id)
    assert b"zoe-mueller" not in export(cast.officer, "csv", run=other.id)
    cast.officer.erase(handle)
    erased = "The details are erased: they were destroyed with the run."
    assert decisions(cast, handle) == [
        (cast.reviewer.name, "Approved a request", erased),
        (cast.reviewer.name, "Made a grant", erased),
    ]
    assert f"under a grant from {cast.reviewer.name}: echo shared again" in decisions(cast, other)[0][1]
    for format_name in ("jsonl", "csv", "ocsf"):
        assert b"zoe-mueller" not in export(cast.officer, format_name)
