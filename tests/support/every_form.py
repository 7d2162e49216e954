"""How to use each form with valid input. Each function gets a project of its own, and starts as its admin."""

import base64
import time
from datetime import timedelta
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.utils import timezone
from playwright.sync_api import expect

from apps.accounts.access import user_projects
from apps.accounts.links import issue_link
from apps.accounts.models import Membership
from apps.lifecycle.models import Host
from apps.lifecycle.pause import FOR_DISK
from apps.runs.models import Run
from tests.support.casework import Case, unreadable
from tests.support.casework import upload as upload_file
from tests.support.installation import eventually, scratch_folder
from tests.support.model_server import Refuse, Stall, run, say
from tests.support.upstream import zip_of

PASSWORD = "correct horse battery"
USES = []


def use(function):
    USES.append(function)
    return function


@use
def sign_in_and_second_factor(walk, cast, **_):
    walk.become(None)
    walk.open(issue_link(user=cast.admin.user, issuer=None))
    walk.press("Set password and sign in", {"New password": "the first password"}, shows="See the whole job")
    walk.open("/accounts/password/change/")
    typed = {"Current Password": "the first password", "New Password": PASSWORD, "New Password (again)": PASSWORD}
    walk.press("Change password", typed, shows="Password successfully changed")
    walk.open("/accounts/reauthenticate/")
    walk.press("Confirm", {"Password": PASSWORD}, shows="See the whole job")

    walk.open("/accounts/2fa/totp/activate/")
    totp = TOTP(base64.b32decode(walk.page.locator("#secret").text_content()), 6, SHA1(), 30)
    walk.press("Activate", {"Authenticator code": totp.generate(time.time()).decode()}, shows="activated")
    walk.open("/accounts/2fa/recovery-codes/generate/")
    walk.press("Make new codes", shows="has been generated")
    codes = walk.page.locator("#codes").text_content().split()
    walk.open("/accounts/logout/")
    walk.press("Sign out", shows="forgot your password")
    walk.press("Sign in", {"Username": cast.admin.name, "Password": PASSWORD}, shows="one of your recovery codes")
    walk.press("Sign in", {"Code": codes[0]}, shows="See the whole job")
    walk.open("/accounts/2fa/reauthenticate/")
    walk.press("Confirm", {"Code": codes[1]}, shows="See the whole job")
    walk.open("/accounts/2fa/totp/deactivate/")
    walk.press("Remove it", shows="deactivated")


@use
def first_password_of_a_single_sign_on(walk, **_):
    walk.open("/accounts/password/set/")
    walk.press("Change password", {"Password": PASSWORD, "Password (again)": PASSWORD}, shows="successfully set")


@use
def people_projects_and_tokens(walk, cast, **_):
    member = f"/projects/{cast.project}/people/{cast.teammate.user.id}/"
    walk.open(f"/projects/{cast.project}/people/")
    walk.press("Add", {"Name": f"new-{cast.project}"}, shows="Give this link to")
    for name, typed, shows in (
        ("Save roles", {"reviewer:": True}, "Saved the roles"),
        ("Make a password link", None, "Give this link to"),
        ("Deactivate", None, "is deactivated"),
        ("Reactivate", None, "is reactivated"),
        ("Remove from project", None, f"Removed {cast.teammate.name}"),
        ("Deactivate", None, "is deactivated"),  # on the page of someone who is in no project
        ("Reactivate", None, "is reactivated"),
    ):
        walk.open(member)
        walk.press(name, typed, shows=shows)
    walk.open("/tokens/")
    walk.press("Create token", {"Label": "laptop"}, shows="Copy this token")
    walk.press("Revoke", shows="Revoked the token 'laptop'", within="tr:has-text('laptop')")
    walk.open("/projects/")
    walk.press("Create project", {"Name": f"second-{cast.project}"}, shows=f"second-{cast.project}")


@use
def policy(walk, cast, **_):
    cast.owner.finish("echo hello")
    second_admin, editor = cast.add("second", "admin"), f"/projects/{cast.project}/policy/"
    walk.open(editor)
    typed = {"Rules": 'prefix_rule(["echo"], "forbidden")', "A second admin approves": True}
    walk.press("Save policy", typed, shows="Not saved yet")
    walk.press("Save with these changes", shows="Saved the policy.")
    for person, name, shows in (
        (cast.admin, "Withdraw", "denied by"),
        (second_admin, "Deny", "denied by"),
        (second_admin, "Approve", "approved by"),
    ):
        proposal = cast.admin.http.put(f"/api/v1{editor.rstrip('/')}", json={}).json()
        walk.become(person)
        walk.open(f"{editor}proposals/{proposal['id']}/")
        walk.press(name, shows=shows)


@use
def vaults_and_templates(walk, cast, **_):
    walk.open(f"/projects/{cast.project}/vaults/")
    token = {"Forge": "https://github.com/team/app", "Token": "0f3a9c1be27d48f6a5b4c3d2e1f09a8b"}
    walk.press("Add token", token, shows="Added your token for github.com")
    walk.press("Create vault", {"Name": "Services"}, shows="No credential yet")
    typed = {"Name": "Deploy", "Variable": "TOKEN", "Value": "a-secret-value", "Hosts": "api.example.com"}
    walk.press("Add credential", typed, shows="Added the credential.")
    walk.page.get_by_role("link", name="Deploy").click()
    walk.press("Save credential", {"New value": "another-secret-value"}, shows="Rotated the credential.")
    walk.press("Revoke", shows="Revoked Deploy.")
    walk.press("Delete vault", shows="Deleted the vault")

    walk.open(f"/projects/{cast.project}/templates/new/")
    walk.press("Save template", {"Name": "Base"}, shows="Saved the template.")
    edit = walk.page.get_by_role("link", name="Edit").get_attribute("href")
    for name, shows in (("Save template", "Saved the template."), ("Delete", "Deleted the template.")):
        walk.open(edit)
        walk.press(name, shows=shows)


@use
def settings_of_a_project(walk, cast, model, **_):
    project = f"/projects/{cast.project}"
    walk.open(f"{project}/model/")
    typed = {"Base URL": model.url, "API key": "sk-a-key", "Model": model.script(say("Hi")).name}
    walk.press("Test and connect", typed, shows="The endpoint is connected.")
    walk.press("Test again", shows="passed its test")
    walk.press("Unlist", shows="Took the model off the list.")
    typed = {f"Another name at {urlsplit(model.url).netloc}": model.script().name}
    walk.press("Test and add", typed, shows="passed its test")
    walk.press("Save choice", shows="Other names now go to that endpoint.")
    walk.press("Disconnect", shows="Disconnected the endpoint")
    walk.press("Save price", {"Model's name": "a", "Input": "1", "Output": "2"}, shows="The price of a is saved.")
    walk.press("Remove", shows="Removed the price.")

    walk.open(f"{project}/limits/")
    for name in ("limits", "thresholds", "rates"):
        walk.press(f"Save {name}", shows=f"The {name} are saved.")
    walk.open(f"{project}/owners/")
    walk.press("Save owners", shows="The owners are saved.")

    walk.open(f"{project}/notifications/")
    typed = {"Label": "Reviews", "Apprise address": model.url.replace("http", "json", 1)}
    walk.press("Add channel", typed, shows="Added the channel.")
    walk.press("Send a test", shows="A test is on its way.")
    walk.press("Remove", shows="Removed the channel.")

    walk.open(f"{project}/backends/")
    walk.press("Suggest one", shows="Which one fits?")
    walk.open(f"{project}/backends/e2b/")
    walk.press("Waive rehearsal", {"Reason to waive rehearsal": "A trial"}, shows="The waiver is saved.")
    walk.press("Withdraw the waiver of rehearsal", shows="The waiver is withdrawn.")
    walk.press("Save", {"Declared region": "eu"}, shows="Saved. It applies to new runs.")
    walk.press("Run the five checks", shows="The checks are queued.")


@use
def forges_and_pull_requests(walk, cast, gitea, upstream, **_):
    cast.as_new_project(network=upstream.network())
    forges = f"/projects/{cast.project}/forges/"
    walk.open(forges)
    typed = {"Kind": "gitea", "Address": gitea.url, "Token": gitea.token()}
    walk.press("Test and connect", typed, shows="The forge took the token.")
    entry = {"type": "git", "url": gitea.repository({"a.txt": "a"}).url}
    handle = cast.admin.finish("echo b > a.txt", workspace=[entry])
    walk.open(f"/runs/{handle.id}/pull-requests/new/")
    walk.press("Ask for a review", {"Title": "Change a"}, shows="The commit is made.")
    walk.open(forges)
    walk.press("Disconnect", shows="Disconnected the forge")
    cast.reviewer.decide(handle.pending())
    walk.open(f"/runs/{handle.id}/")
    expect(walk.page.get_by_role("button", name="Try again")).to_be_visible()
    walk.press("Try again", shows="The same commit is being sent again.")
    expect(walk.page.get_by_text("The pull request was not opened.")).to_have_count(2)
    walk.open(f"/runs/{handle.id}/")
    walk.press("Withdraw", shows="The request is withdrawn.")


@use
def folders_and_toolchains(walk, cast, **_):
    """Listing one takes an admin of every project."""
    user = cast.admin.user
    others = user_projects().exclude(id=cast.project.id)
    Membership.objects.bulk_create(Membership(user=user, project=each, roles=["admin"]) for each in others)
    try:
        walk.open(f"/projects/{cast.project}/folders/")
        walk.press("List folder", {"Folder on the server": str(scratch_folder())}, shows="Listed the folder.")
        walk.press("Remove", shows="Removed the folder.")
        walk.open(f"/projects/{cast.project}/toolchains/")
        toolchain = {"Toolchain's folder on the server": str(scratch_folder()), "Its folders for PATH": "."}
        walk.press("List toolchain", toolchain, shows="Listed the toolchain.")
        walk.press("Remove", shows="Removed the toolchain.")
    finally:
        user.memberships.exclude(project=cast.project).delete()


@use
def data_of_a_project(walk, cast, **_):
    walk.open(f"/projects/{cast.project}/data/")
    walk.press("Save residency", shows="The residency is saved.")
    typed = {"Name": "Help desk", "Owner": "Support", "What to do on an erasure": "Delete the ticket."}
    walk.press("Add store", typed, shows="The store is on each run's data map")
    walk.press("Remove", shows="Removed the store.")
    cast.owner.sdk.files.create(file=("a", b"b"), purpose="user_data")
    cast.project.uploads.update(created_at=timezone.now() - timedelta(days=9))
    walk.press("Save retention", {"Days to keep a run": "5"}, shows="Not saved yet.")
    walk.press("Save and erase", shows="The retention is saved.")


@use
def starting_runs(walk, cast, **_):
    walk.open("/start/")
    walk.press("Start the tour", shows="Transcript")
    walk.open(f"/projects/{cast.project}/compare/")
    typed = {"Task": "true", "Model": "playbook", "No sandbox": True, "Bubblewrap": True}
    typed["And if the agent's last message has these words"] = "true"
    walk.press("Start the runs", typed, shows="Bubblewrap")
    walk.open("/runs/new/")
    walk.press("Start run", {"Task": "echo started here", "Model": "playbook"}, shows="Transcript")
    failed = cast.admin.finish("true", setup=["exit 1"])
    walk.open(f"/runs/{failed.id}/again/")
    walk.press("Start run", {"Setup command 1, in /workspace": "true"}, shows="Transcript")
    walk.open("/runs/")
    walk.press("Filter", {"Title or id": "started here"}, shows="echo started here")


@use
def a_runs_page(walk, cast, model, **_):
    script = model.script(run("echo one > a.txt"), say("One."), Refuse(400, "Not today."), run("sleep 600"))
    handle = cast.admin.finish("Go", script, expires_after={"anchor": "last_active_at", "minutes": 60})
    page = f"/runs/{handle.id}/"
    walk.open(page)
    walk.press("Keep alive", shows="The run's idle time starts again.")
    walk.open_dialog("Open a port")
    walk.press("Ask for it", {"Port in the sandbox": "8080"}, shows="The port is asked for.")
    walk.press("Close port 8080", shows="The port is closed.")
    walk.press("Send", {"Follow-up message": "Once more"}, shows="Not today.")
    walk.press("Retry the turn", shows="Cancel turn")
    eventually(lambda: len(handle.calls) == 2)
    walk.open(f"{page}processes/")
    walk.press("Kill", shows="Killed process", within="tr:has-text('sleep 600')")

    walk.open(f"{page}snapshots/{handle.wait().snapshots[-1]['id']}/")
    walk.press("Find a file", {"Find a file": "a.txt"}, shows="a.txt")
    walk.press("Restore", shows="is restored")
    walk.open(page)
    walk.press("Fork from here", shows="Transcript")
    walk.page.get_by_text(f"This run is a fork of {handle.id}").wait_for()
    walk.open(f"{page}data/")
    walk.page.locator("[data-dialog=hold-dialog]").click()
    walk.press("Place hold", {"Reason for the hold": "A court case"}, shows="now under a legal hold")
    walk.press("Release", shows="The hold is released.")
    walk.open(page)
    walk.open_dialog("Delete run")
    walk.press("Delete for good", shows="Requested")


@use
def spend_limit(walk, cast, model, **_):
    script = model.script(run("true"), say("One."), run("true"), run("true"))
    cast.set("prices", model=script.name, input=50, output=500)
    handle = cast.admin.finish("Go", script, spend_control={"limit": 3}).send("More").wait()
    walk.open(f"/runs/{handle.id}/")
    walk.open_dialog("Change the limit")
    walk.press("Save limit", {"Spend limit, in dollars": "2"}, shows="The spend limit is saved.")


@use
def a_runs_header(walk, cast, **_):
    handle = cast.admin.start("echo started; sleep 600\nsleep 600").wait_for_output("started")
    walk.open(f"/runs/{handle.id}/")
    walk.press("Pause", shows="Resume")
    walk.press("Resume", shows="Pause")
    cast.admin.post(f"/runs/{handle.id}/pause").raise_for_status()
    Run.objects.filter(id=handle.id).update(pause_cause=FOR_DISK)  # instead of filling a disk
    walk.open(f"/runs/{handle.id}/")
    walk.press("End its processes and resume", shows="Running")
    walk.press("Cancel turn", shows="Idle")
    walk.open_dialog("Stop")
    walk.press("Stop run", {"Reason for stopping": "Enough"}, shows="Resume")


@use
def an_executor(walk, cast, **_):
    environment = {"type": "self_hosted", "workspace_directory": "/workspace"}
    session = cast.admin.sessions.create(agent={"model": "playbook"}, environment=environment, input="true")
    page = f"/runs/{session.id}/"
    for name, within, shows in (
        ("Connect an executor", "#run-banner", "Paste this when it asks"),
        ("New credential", "#run-facts", "Paste this when it asks"),
        ("Revoke", "#run-facts", "Revoked the executor's credential."),
        ("Connect an executor", "#run-facts", "Paste this when it asks"),
    ):
        walk.open(page)
        walk.press(name, shows=shows, within=within)


@use
def reviewing_changes(walk, cast, **_):
    cast.set_policy(artifact_review=True)
    folder = {"type": "archive", "path": "app", "data": base64.b64encode(zip_of({"a.txt": "one"})).decode()}
    handle = cast.owner.finish("echo two > app/a.txt; touch b.txt", workspace=[folder])
    page = f"/runs/{handle.id}/"
    for name in ("Review only app/", "Review the diff as a whole"):
        walk.open(f"{page}changes/")
        walk.press(name, shows="Release the changes")
    walk.become(cast.owner)
    walk.open(f"{page}changes/")
    walk.press("Ask for a review of the diff", shows="Release the changes")
    walk.open(f"{page}snapshots/{handle.snapshots[-1]['id']}/")
    walk.press("Restore", {"Path of a file to restore": "b.txt"}, shows="is restored")


@use
def deciding(walk, cast, **_):
    cast.set_policy(rehearsal=False)
    handle = cast.owner.start("\n".join(f"!echo {word}" for word in ("a", "b", "c", "d", "e", "f")))
    decided = f"by {cast.admin.name}"
    for page, name, typed in (
        ("/approvals/{}/", "Approve", {"How far an approval reaches": "run"}),
        (f"/runs/{handle.id}/", "Deny", None),
        ("/approvals/{}/", "Ask the agent", {"Reason": "Why?"}),
    ):
        walk.open(page.format(handle.pending()["id"]))
        walk.press(name, typed, shows="Denied" if name == "Deny" else decided)
    handle.pending()
    walk.open("/approvals/")
    walk.page.locator("#queue input").check()
    walk.press("Deny all ticked", shows="Denied")
    walk.open(f"/approvals/{handle.pending()['id']}/")
    walk.press("End the turn", shows="who ended the turn")
    walk.open("/approvals/?show=closed")
    walk.page.get_by_text("Filters").click()
    walk.press("Filter", shows="echo a")
    walk.open("/approvals/grants/")
    walk.press("Revoke", shows="Revoked")


@use
def alerts(walk, cast, model, **_):
    cast.set("thresholds", model_seconds=1)
    stall, held = Stall("Let me think."), Stall("Again.")
    try:
        cast.owner.start("Slow", model.script(stall))
        walk.open("/operations/")
        walk.press("Ask it again", shows="The model is asked again.")
        cast.set("thresholds", repeats=2)
        cast.owner.start("Flaky", model.script(Refuse(400, "Not today.")))
        walk.press("Acknowledge", shows="acknowledged by", within="li:has-text('Not today.')")
        walk.press("Retry the turn", shows="The turn is tried again.")
        cast.owner.start("Looping", model.script(run("false"), run("false"), held))
        walk.press("Pause", shows="Paused", within="li.alert:has-text('Looping')")
    finally:
        stall.go.set()
        held.go.set()


@use
def stopping_many(walk, cast, **_):
    handle = cast.owner.start("echo started; sleep 600").wait_for_output("started")
    walk.open("/operations/")
    walk.press("Pause", shows="Paused", within="#live")
    walk.press("Resume", shows="Running", within="#live")
    for name, shows in (("Resume 1 run", "Resumed 1 run."), ("Leave it stopped", "They stay stopped.")):
        walk.open_dialog("Stop everything")
        walk.press("Stop now", {"Reason for stopping": "An incident"}, shows="stopped everything")
        handle.wait("stopped")
        walk.press("Lift the stop", shows="New runs can start.")
        walk.press(name, shows=shows)
        if name.startswith("Resume"):
            handle.send("echo again; sleep 600").wait_for_output("again")
    walk.press("Resume", shows="The run is resumed.", within="#stops")


@use
def fleet(walk, **_):
    gone = Host.objects.create(id="host_0123456789abcdef", name="retired", has_exited=True, seen_at=timezone.now())
    try:
        walk.open("/operations/fleet/")
        walk.press("Remove", shows="The worker is removed.", within=f"#{gone.id}")
        walk.press("Drain", shows="The drain has begun.")
        walk.press("End the drain", shows="The drain has ended.")
    finally:
        Host.objects.filter(id=gone.id).delete()
        Host.objects.update(is_draining=False)


@use
def a_deletion_request(walk, cast, **_):
    upload = cast.owner.sdk.files.create(file=("notes.txt", b"Nothing personal"), purpose="user_data")
    files = {"files": [{"type": "file_id", "file_id": upload.id, "path": "notes.txt"}]}
    handle = cast.owner.finish("echo ada@example.com", environment=files)
    cast.officer.post(f"/projects/{cast.project}/stores", name="Help desk", owner="Support", advice="Delete it.")
    walk.open("/compliance/")
    walk.press("Open request", {"Reference": "DSR-17"}, shows="Find the data")
    request = walk.page.url
    walk.open_dialog("Change owner or date")
    walk.press("Save", {"Due date": "2031-01-01"}, shows="The owner and the date are saved.")
    listed = {"name": "list.csv", "mimeType": "text/csv", "buffer": b"ada@example.com\n"}
    walk.press("Preview the trace", {"Or a list, as a workbook or CSV": listed}, shows="What the trace will look for")
    walk.press("Start the trace", shows="Found in 1 run")
    walk.open_dialog("Hold selected")
    walk.press("Place hold", {"Reason for the hold": "A court case"}, shows="now under a legal hold")
    trace = walk.page.url
    walk.open("/compliance/holds/")
    walk.press("Release", shows="The hold is released.")
    walk.open(trace)
    walk.press("Preview the erasure", shows="Sandgate will erase")
    walk.press("Add the ticked ones to the preview", {"notes.txt": True}, shows="The upload notes.txt")
    walk.press("Erase for good", shows="Requested")
    erasure = cast.officer.erasure(walk.page.url.split("/")[-2])
    assert not Run.with_erased.filter(id=handle.id).exists()
    walk.open(request)
    for _copy in erasure["outside_copies"]:
        walk.page.get_by_label("What was done").last.fill("Confirmed in writing")
        walk.press("Sign off", shows="The copy is signed off.")
    walk.press("Close request", shows="The request is closed")

    walk.open("/compliance/traces/")
    walk.press("Preview the trace", {"Values to look for": "nobody@example.com"}, shows="1 value to look for")
    walk.press("Start the trace", shows="Nothing was found")
    walk.press("Forget the value", shows="What this trace looked for is destroyed.")


@use
def what_was_not_searched(walk, cast, **_):
    for number in range(5):
        upload_file(cast, f"{number}.bin", unreadable(number))
    case = Case(cast)
    trace_id = case.trace("someone")["id"]
    for path in (f"/compliance/traces/{trace_id}/not-searched/", f"{case.page_path}not-searched/"):
        ticked = case.open_gaps()[0]["holder"]["title"]
        walk.open(path)
        walk.press("Clear the ticked ones", {ticked: True, "Why it needs no erasing": "A logo"}, shows="Cleared, with")
    walk.press("Erase the ticked ones…", {"The upload 2.bin": True}, shows="Sandgate will erase")
    for path in (f"/compliance/traces/{trace_id}/not-searched/", f"{case.page_path}not-searched/"):
        walk.open(path)
        count = len(case.open_gaps())
        walk.press(f"Clear all {count}", {"Why it needs no erasing": "Icons"}, shows="Cleared, with")
        upload_file(cast, "later.bin", unreadable())
        case.trace("someone")


@use
def following_one_value(walk, cast, **_):
    upload_file(cast, "people.txt", b"Ada Quill")
    trace = cast.officer.trace(values=["Ada Quill", "someone else"])
    walk.open(f"/compliance/traces/{trace['id']}/flow/")
    walk.press("Show", {"Value to follow": "0"}, shows="Only Ada Quill")


@use
def changing_a_preview(walk, cast, **_):
    uploads = [{"type": "file_id", "file_id": upload_file(cast, name, b"Notes"), "path": name} for name in "ab"]
    free = cast.owner.start(None, environment={"files": uploads})
    held = [cast.owner.start(None).id for _ in range(3)]
    for run_id in held:
        cast.officer.post("/holds", run_id=run_id, reason="A court case")
    walk.open(f"/compliance/erase/?ids={'+'.join([free.id, *held])}")
    walk.press("Leave it out", shows="Sandgate will erase 3 runs")
    walk.press("Leave out all 2 held runs", shows="Sandgate will erase 1 run")
    walk.press("Add all 2", shows="Sandgate will erase 1 run and 2 uploads")


@use
def an_erasure_that_fails(walk, cast, server, **_):
    cast.set_policy(rehearsal=False)
    handle = cast.owner.start("!true")
    handle.pending()
    server.sql(
        "CREATE OR REPLACE FUNCTION refuse() RETURNS trigger AS $$ BEGIN RAISE 'no'; END $$ LANGUAGE plpgsql;"
        f"CREATE TRIGGER refuse BEFORE DELETE ON approvals_approval FOR EACH ROW WHEN (OLD.run_id = '{handle.id}') "
        "EXECUTE FUNCTION refuse()"
    )
    try:
        walk.open(f"/compliance/erasures/{cast.officer.erase(handle, until='incomplete')['id']}/")
        walk.press("Try again now", shows="Sandgate tries again now.")
    finally:
        server.sql("DROP TRIGGER refuse ON approvals_approval")


@use
def audit_log(walk, **_):
    walk.open("/audit/")
    walk.press("Filter", {"Action": "project.created"}, shows="Created a project:")
    walk.open("/audit/verify/")
    walk.press("Verify", shows="The audit log verifies.")
