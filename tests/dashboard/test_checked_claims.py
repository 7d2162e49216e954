"""The pages for compliance staff and admins say only what was checked."""

import fcntl
import html
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from apps.accounts.links import issue_link
from apps.accounts.models import SignInLink
from apps.audit import log as audit
from apps.audit.log import SYSTEM
from apps.backends.models import Report
from apps.compliance.models import Erasure, Trace
from apps.environments.folders import add_root, roots_of
from apps.llm.connecting import connect_endpoint
from apps.llm.endpoints import Endpoint
from apps.notifications.models import Notice, Topic
from apps.notifications.notices import MAX_ATTEMPTS
from apps.sealing import keys
from tests.deployment.test_backups import backup_into
from tests.notifications.test_outbox import Hook, add, serving
from tests.support.installation import eventually, scratch_folder

pytestmark = pytest.mark.slow
PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(100)


def shown(person, path):
    reply = person.web.get(path)
    assert reply.status_code == 200
    return html.unescape(reply.text)


def project_page(cast, name):
    return shown(cast.admin, f"/projects/{cast.project}/{name}/")


def open_request(cast):
    form = {"reference": "T-1", "owner": cast.officer.name, "due_on": "2100-01-01"}
    return cast.officer.web.post("/compliance/", data=form).headers["location"]


def test_a_trace_that_was_cut_short_is_not_called_complete(cast):
    trace_id = cast.officer.trace("someone")["id"]
    assert "Complete" in shown(cast.officer, "/compliance/traces/")
    Trace.objects.filter(id=trace_id).update(forgotten_at=timezone.now(), finished_at=None)
    eventually(lambda: cast.officer.get(f"/traces/{trace_id}")["was_cut_short"])
    for path in ("/compliance/traces/", f"/compliance/traces/{trace_id}/"):
        page = shown(cast.officer, path)
        assert "Cut short" in page
        assert "Complete" not in page
        assert "No hit is left" not in page


def test_a_request_and_its_trace_count_what_could_not_be_searched(cast):
    cast.owner.sdk.files.create(file=("scan.png", PICTURE), purpose="user_data")
    path = open_request(cast)
    trace = cast.officer.trace("someone", request_id=path.split("/")[-2])
    assert "Nothing was found in what could be searched" in shown(cast.officer, f"/compliance/traces/{trace['id']}/")
    assert "1 not searched" in shown(cast.officer, path)


def test_a_requests_later_steps_are_not_ticked_while_hits_are_left(cast):
    cast.owner.sdk.files.create(file=("a.txt", b"someone"), purpose="user_data")
    path = open_request(cast)
    cast.officer.trace("someone", request_id=path.split("/")[-2])
    assert shown(cast.officer, path).count('class="done"') == 1


def test_a_trace_by_metadata_says_what_it_passed_over(cast):
    cast.owner.start(None)
    trace = cast.officer.trace("someone", metadata={"customer": "1"})
    page = shown(cast.officer, f"/compliance/traces/{trace['id']}/")
    assert "Runs without that metadata, uploads and templates were passed over" in page


def test_every_upload_with_a_hit_is_counted_and_listed(cast):
    values = [f"person-{number:03}" for number in range(100)]
    for _ in range(31):
        cast.owner.sdk.files.create(file=("a.txt", " ".join(values).encode()), purpose="user_data")
    trace = cast.officer.trace(values=values)
    assert "Found in 31 uploads" in shown(cast.officer, f"/compliance/traces/{trace['id']}/")


def test_incomplete_erasures_are_all_counted_and_not_called_erased(cast):
    for _ in range(12):
        erasure = Erasure(project_ids=[cast.project.id], oldest_at=timezone.now(), status="incomplete")
        erasure.reason = "They asked"
        erasure.save()
    assert "12 erasures are incomplete" in shown(cast.officer, "/compliance/")
    assert "<dt>Erased</dt>" not in shown(cast.officer, f"/compliance/erasures/{erasure.id}/")


def test_the_data_map_does_not_vouch_for_places_that_it_cannot_look_at(cast):
    page = shown(cast.officer, f"/runs/{cast.owner.start(None).id}/data/")
    rows = {name: page.split(f'id="store-{name}"')[1].split("</tr>")[0] for name in ("artifacts", "project_stores")}
    assert "It holds nothing of this run" in rows["artifacts"]
    assert "Sandgate knows of no copy" in rows["project_stores"]


def test_the_worksheet_counts_rules_and_not_comments(cast):
    cast.set_policy(rules='# prefix_rule(["rm"], "forbidden")\n# prefix_rule(["dd"], "forbidden")\nprefix_rule(["ls"])')
    assert "Command rules: 1." in project_page(cast, "owners")


def test_the_data_page_names_each_other_place_where_sandboxes_may_run(cast):
    cast.use("executor", region="us")
    page = project_page(cast, "data")
    assert "Sandboxes, on Executor" in page
    assert "No other party keeps anything" not in page


def test_the_model_page_says_when_residency_refuses_its_endpoint(cast, model):
    connect_endpoint(project=cast.project, endpoint=Endpoint(model.url, "responses", "key", region="us"), actor=SYSTEM)
    assert "No model request is sent" not in project_page(cast, "model")
    cast.set("residency", regions="eu")
    page = project_page(cast, "model")
    assert "No model request is sent" in page
    assert "must stay in eu" in page


def test_the_audit_log_says_when_entries_stay_unsigned(cast, server, monkeypatch):
    officer = cast.officer
    an_hour_ago = timezone.now() - timedelta(hours=1)
    with (server.data / "state/sequencer.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with monkeypatch.context() as patch, transaction.atomic():
            patch.setattr(timezone, "now", lambda: an_hour_ago)
            audit.record("test.happened", actor=SYSTEM, project_id=cast.project.id)
        assert "not signed yet" in shown(officer, "/audit/")
    eventually(lambda: "not signed yet" not in shown(officer, "/audit/"))
    assert "finds any change" not in shown(officer, "/audit/verify/")


def test_the_audit_log_tells_a_lost_key_from_an_erasure(cast):
    erased = cast.owner.start(None)
    cast.officer.erase(erased)
    assert "destroyed with the run" in shown(cast.officer, f"/audit/?run={erased.id}")

    lost = f"run_lost{cast.project}"
    keys.create(lost)
    with transaction.atomic():
        audit.record("test.happened", actor=SYSTEM, project_id=cast.project.id, run_id=lost)
    keys.destroy(lost)
    assert "its run was never erased" in shown(cast.officer, f"/audit/?run={lost}")


def test_a_backend_that_no_worker_can_run_is_marked(cast):
    cast.use("docker", options={"image": "one"})
    unavailable = "No worker can run it"
    rows = project_page(cast, "backends").split("<tr>")
    assert unavailable not in next(row for row in rows if "/backends/bubblewrap/" in row)
    eventually(lambda: unavailable in project_page(cast, "backends").split("/backends/docker/")[1].split("</tr>")[0])


def test_a_report_does_not_vouch_for_other_settings_or_call_unrun_checks_failed(cast):
    cast.use("e2b", is_on=False)
    cast.operator.web.post(f"/projects/{cast.project}/backends/e2b/", data={"check": ""})
    eventually(Report.objects.filter(project=cast.project, finished_at__isnull=False).exists)
    page = project_page(cast, "backends")
    assert "5 could not run" in page
    assert "Settings changed since" not in page
    cast.use("e2b", is_on=False, options={"lifetime_minutes": "5"})
    assert "Settings changed since" in project_page(cast, "backends")
    assert "Settings changed since" in project_page(cast, "backends/e2b")


def test_a_vault_does_not_promise_that_a_credential_never_expires(cast):
    auth = {"type": "mcp_oauth", "mcp_server_url": "https://mcp.test/", "access_token": "a-token-value"}
    vault = cast.admin.vaults.create(name="Tools")
    cast.admin.vaults.credentials.create(vault.id, name="Mail", auth=auth | {"expires_at": "2020-01-01T00:00:00Z"})
    page = project_page(cast, f"vaults/{vault.id}")
    assert "never expires" not in page
    assert "2020-01-01" in page


def test_a_channel_counts_the_notifications_that_were_given_up(cast):
    add(cast, f"json://127.0.0.1:{serving(Hook).server_port}/")  # it fails only the first
    channel = cast.project.channels.get()
    for attempts in (MAX_ATTEMPTS - 1, 0):
        channel.notices.create(topic=Topic.TEST, attempts=attempts)
        eventually(lambda: not Notice.objects.filter(channel=channel).exists())
    page = project_page(cast, "notifications")
    assert "Delivered" in page
    assert "1 never delivered" in page


def test_a_listed_folder_that_is_gone_is_marked(cast):
    folder = scratch_folder()
    add_root(project=cast.project, path=str(folder), actor=SYSTEM)
    assert "Not found" not in project_page(cast, "folders")
    folder.rmdir()
    assert "Not found" in project_page(cast, "folders")


def test_a_folder_that_holds_key_backups_cannot_be_listed(cast, server):
    folder = scratch_folder()
    backup_into(folder)
    (folder / "other").mkdir()
    assert "holds key backups" in server.run("add_folder", folder, "--project", cast.project.slug).stderr
    server.cli("add_folder", folder / "other", "--project", cast.project.slug)
    assert roots_of(cast.project.id) == [str(folder / "other")]


def test_the_people_page_says_when_an_invitation_has_lapsed(cast):
    issue_link(user=cast.teammate.user, issuer=None)
    assert "Invited" in project_page(cast, "people")
    SignInLink.objects.filter(user=cast.teammate.user).update(expires_at=timezone.now())
    assert "Invited" not in project_page(cast, "people")
