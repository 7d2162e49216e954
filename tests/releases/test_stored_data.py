"""Each release's data set opens whole."""

import json
import re
from types import SimpleNamespace

import pytest

from apps.exports.audit_words.catalog import PHRASES
from config import verify
from tests.audit.exports import assert_valid_ocsf, check, export, records
from tests.releases import stored
from tests.releases.answers import answer, differences
from tests.releases.pages import Pages, code_of
from tests.support.clients import Caller, RunHandle
from tests.support.installation import logged_errors

pytestmark = pytest.mark.slow
CHANGED_BY_CANCELLING = ("state", "status", "last_active_at", "completed_at", "output", "note", "decidable")


@pytest.fixture(scope="module", params=stored.releases(), ids=lambda folder: folder.name)
def release(request, upstream_server):
    expected = json.loads((request.param / stored.EXPECTED).read_text())
    sandgate = stored.restored(request.param, SANDGATE_EXTRA_CA_FILE=str(upstream_server.ca_file))
    opened = stored.unseal_all(sandgate, expected["credential"], expected["erased_value"])
    with sandgate:
        people = {name: Caller(sandgate.url, token) for name, token in expected["tokens"].items()}
        yield SimpleNamespace(**expected, **people, sandgate=sandgate, opened=opened)
    assert [error for log in sandgate.data.glob("logs/*.log") for error in logged_errors(log.read_text())] == []


def test_every_sealed_value_blob_and_snapshot_opens(release):
    assert release.opened["words"] == [release.credential]
    assert [kind for kind, count in release.sealed.items() if release.opened["counts"][kind] < count] == []


def test_the_apis_say_what_they_said_except_that_the_restore_cancels_what_waited(release):
    waiting = RunHandle(release.owner, release.runs["waiting"])
    [approval] = waiting.approvals
    assert (waiting.state, waiting.turn.status, approval["status"]) == ("idle", "cancelled", "cancelled")
    cancelled = re.compile(rf"({waiting.id}|{approval['id']}).* ({'|'.join(CHANGED_BY_CANCELLING)})$")
    found = [
        difference
        for name, answers in release.answers.items()
        for path, then in answers.items()
        for difference in differences(then, answer(getattr(release, name), path), path)
    ]
    assert [(where, then, now) for where, then, now in found if not cancelled.search(where)] == []


def test_the_audit_log_the_receipt_and_the_evidence_verify(release, tmp_path):
    report = release.officer.post("/audit/verify", checkpoints=[release.checkpoint["note"]]).json()
    assert report["verifies"] and report["entries"] > release.checkpoint["size"], report
    assert release.officer.get("/audit/checkpoint")["key"] == release.checkpoint["key"]
    made_now = release.officer.get(f"/runs/{release.runs['worked']}/evidence")
    for document in (release.receipt, release.evidence, made_now):
        (path := tmp_path / "signed.json").write_text(json.dumps(document))
        verify.main([str(path), "--key", release.checkpoint["key"]])
    assert release.officer.http.get(f"/api/v1/runs/{release.runs['erased']}").status_code == 404
    assert release.officer.post("/erasures", run_ids=[release.runs["worked"]], reason="It is held").status_code == 409


def test_the_audit_entries_read_in_words_and_their_export_verifies(release):
    content = export(release.officer, "ocsf")
    check(content, release.checkpoint["key"])
    events = records(content)
    for event in events:
        assert_valid_ocsf(event)
    assert {event["metadata"]["event_code"] for event in events} <= set(PHRASES)
    [approved, *_] = [event for event in events if event["metadata"]["event_code"] == "approval.approved"]
    assert re.fullmatch(r"Approved a command.*: \S.*", approved["message"])
    assert approved["status_detail"].startswith("Ended with exit code 0.")
    of_erased_run = [event for event in events if event["unmapped"]["run_id"] == release.runs["erased"]]
    assert {event["status_detail"] for event in of_erased_run} == {
        "The details are erased: they were destroyed with the run."
    }


def test_a_password_and_a_second_factor_still_sign_in(release):
    pages = Pages(release.sandgate.url)
    asks_for_code = pages.submit("/accounts/login/", login="reviewer", password=release.password)
    assert pages.submit(asks_for_code, code=code_of(release.second_factor)) == "/runs/"


def test_a_run_goes_on_from_its_snapshot_under_the_stored_policy(release):
    worked = RunHandle(release.owner, release.runs["worked"])
    earlier = {call["id"] for call in worked.calls}
    commands = {
        "./link; cat ~/note app.py; stat -c %a src/tool; ls -d src/empty": "ran\nkept\nprint(2)\n750\nsrc/empty\n",
        "git ls-files; echo $GREETING": "app.py\nlink\norders.csv\ngrüß dich\n",
        f"echo {release.credential}": "*" * len(release.credential) + "\n",
        "rm -rf src": "",
    }
    calls = [call for call in worked.send("\n".join(commands)).wait().calls if call["id"] not in earlier]
    assert [worked.output(call).decode() for call in calls] == list(commands.values())
    assert calls[-1]["status"] == "denied"


def test_a_saved_agent_a_template_and_a_waivers_reason_are_traced_and_erased(release):
    officer, agents = release.officer, release.owner.sdk.beta.agents
    [agent] = agents.list()
    [template] = agents.environments.templates.list()
    values = ["Clerk", "A run's own files replace this", "It is only an example"]
    found = {hit["holder_id"]: hit["holder"] for hit in officer.trace(values=values)["hits"] if not hit["run_id"]}
    erasable = [holder_id for holder_id, holder in found.items() if holder["erasing"] != "never"]
    assert sorted(each.partition("_")[0] for each in erasable) == ["agent", "reason.waiver", "template"]
    officer.erase(other_ids=erasable)
    assert (agents.list().data, agents.environments.templates.list().data) == ([], [])
    assert [each for each in (agent.id, template.id) if (release.sandgate.data / "keys" / each).exists()] == []
    left = [hit["holder"]["title"] for hit in officer.trace(values=values)["hits"] if not hit["run_id"]]
    assert left == ["The audit log of the project default"]


def test_an_older_trace_does_not_claim_to_have_read_every_file(release):
    [request] = release.officer.get("/deletion-requests")["data"]
    [trace_id] = request["trace_ids"]
    listed = release.officer.get(f"/traces/{trace_id}/not-searched")["data"]
    assert ["Trace the values again" in gap["why"] for gap in listed if gap["holder_id"] == trace_id] == [True]
    receipt = release.officer.get(f"/deletion-requests/{request['id']}/receipt")
    assert {"in": trace_id, "count": 1} in receipt["not_searched"]["left"]


def test_a_webhook_still_signs_with_its_secret(release, upstream):
    webhooks = release.admin.sdk.webhooks
    webhooks.update(release.webhook["id"], url=upstream.url(path="/stored"))  # the old address is nobody's now
    assert webhooks.test(release.webhook["id"], event_type="agent.session.created").status_code == 200
    [sent] = [each for each in upstream.requests if each.path == "/stored"]
    webhooks.verify_signature(sent.body, dict(sent.headers), secret=release.webhook["secret"])


def test_the_projects_endpoint_has_its_models_and_still_gets_every_name(release):
    pages = Pages(release.sandgate.url)
    pages.submit(release.sandgate.cli("login_link", "admin"), password=release.password)
    page = pages.http.get("/projects/default/model/").text
    [card] = re.findall(r'<section class="card form endpoint".*?</section>', page, re.DOTALL)
    assert "also gets unlisted names" in card
    assert re.fullmatch(r"scripted scripted-\d+", " ".join(re.findall(r'<td class="main">(.*?)<', card)))
