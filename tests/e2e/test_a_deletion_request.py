"""The compliance guide, followed in a browser, and then checked from outside."""

import base64
import json
import secrets
import subprocess
import zipfile

import pytest
import redis
from playwright.sync_api import expect

from apps.audit import offline
from apps.audit.log import SYSTEM
from apps.backups.models import last_expiry
from apps.backups.taking import take_backup
from apps.launcher.embedded import postgres_binaries
from tests.support.model_server import escalate, run, say
from tests.support.trace_form import start_previewed_trace

pytestmark = pytest.mark.slow

READERS = {
    "string": ["GET"],
    "list": ["LRANGE", 0, -1],
    "set": ["SMEMBERS"],
    "hash": ["HVALS"],
    "zset": ["ZRANGE", 0, -1],
}


def raw_contents(server, backup):
    """Of all but the data folder, which grep reads."""
    command = [postgres_binaries() / "pg_dump", server.database_url]
    yield "pg_dump", subprocess.run(command, capture_output=True, check=True).stdout
    client = redis.Redis.from_url(server.redis_url)
    for name in client.scan_iter():
        if reader := READERS.get(client.type(name).decode()):
            value = client.execute_command(reader[0], name, *reader[1:]) or b""
            yield "redis", name + (value if isinstance(value, bytes) else b"".join(value))
    yield "key backup", backup.keys.read_bytes()
    with zipfile.ZipFile(backup.data) as archive:
        yield "data backup", b"".join(map(archive.read, archive.namelist()))


def places_with(server, backup, *secrets):
    """For each secret, where it is: as it is, in hex or in base64."""
    server.sql("CHECKPOINT")
    contents = list(raw_contents(server, backup))
    for secret in secrets:
        forms = [secret, secret.hex().encode(), base64.b64encode(secret)]
        # A pattern for grep can't hold a line break, so the longest piece without one stands for the whole.
        patterns = b"\n".join(max(form.split(b"\n"), key=len) for form in forms)
        grep = subprocess.run(
            ["grep", "-rlaFf-", server.data], input=patterns, capture_output=True, env={"LC_ALL": "C"}
        )
        folders = {path.removeprefix(f"{server.data}/").split("/")[0] for path in grep.stdout.decode().splitlines()}
        yield folders | {name for name, content in contents if any(form in content for form in forms)}


def test_a_marker_is_traced_erased_and_then_nowhere(cast, server, model, upstream, visit, tmp_path):
    marker = f"zoe{secrets.token_hex(8)}"
    cast.set_policy(network=upstream.network("api.test", deny=["*.blocked.test"]))
    script = model.script(
        run(f"cat {marker}.txt | tee outputs/report; curl -s http://{marker}.blocked.test"),
        escalate("touch elsewhere", "To go on"),
        say("Done"),
    )
    handle = cast.owner.start(f"Write to {marker}", script, files={f"{marker}.txt": marker}, network="enabled")
    cast.reviewer.decide(handle.pending(), "deny", reason=f"Not for {marker}")
    neighbour = cast.owner.finish("echo whole | tee outputs/report")
    before, key = neighbour.items, (server.data / "keys" / handle.wait().id).read_bytes()
    backup = take_backup(data_folder=tmp_path / "data", key_folder=tmp_path / "keys", key_days=30, actor=SYSTEM)
    checkpoint = cast.officer.get("/audit/checkpoint")
    assert list(places_with(server, backup, marker.encode(), key)) == [{"runs"}, {"keys", "key backup"}]

    page = visit(cast.officer, "/runs/")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("link", name="Compliance").click()
    page.get_by_label("Reference").fill("DSR-17")
    page.get_by_role("button", name="Open request").click()
    expect(page.locator("#obstacle")).to_have_text("Nothing has been traced yet.")
    listed = f"Name;Id\r\nwhole;{marker.upper()}\r\n".encode("utf-8-sig")
    page.get_by_label("as a workbook or CSV").set_input_files(
        {"name": "list.csv", "mimeType": "text/csv", "buffer": listed}
    )
    page.get_by_role("button", name="Preview the trace").click()
    page.get_by_label("Yes, leave out the first row").check()
    page.get_by_label("Id (1)").check()
    expect(page.locator("#trace-summary")).to_have_text("1 value")
    start_previewed_trace(page)
    expect(page.get_by_role("heading", name="Found in 1 run")).to_be_visible()
    assert set(page.locator(".trace-hits .tag").all_inner_texts()) >= {
        *("Transcript", "Uploads", "Tool calls and output", "Approvals and rehearsals"),
        *("Network records", "Artifacts", "Live workspace", "Snapshots"),
    }
    expect(page.locator(".trace-hits li", has_text="A reviewer's reason")).to_contain_text(f"Not for {marker}")
    trace_url = page.url

    page.get_by_role("button", name="Hold selected").click()
    page.get_by_label("Reason for the hold").fill("Ask legal first")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Data map").click()
    expect(page.get_by_role("link", name="Preview the erasure")).to_have_count(0)
    page.get_by_role("button", name="Release").click()
    expect(page.get_by_text("The hold is released.", exact=True)).to_be_visible()
    page.goto(trace_url)
    page.get_by_role("button", name="Preview the erasure").click()
    expect(page.locator("#outside")).to_contain_text("The model provider at")
    page.get_by_label("Reason").fill(f"Asked for by {marker}")
    page.get_by_role("button", name="Erase for good").click()
    expect(page.locator("#stores")).to_be_visible(timeout=60_000)
    expect(page.locator("#stores")).not_to_contain_text("Not erased")
    expect(page.locator("#receipt")).to_contain_text(f"expires on {last_expiry():%-d %b %Y}")
    signed = page.request.get(page.url + "json/").body()
    assert offline.check(signed, checkpoint["key"]) and json.loads(signed)["run_ids"] == [handle.id]
    assert marker not in page.content()

    page.get_by_role("link", name="Request DSR-17").click()
    for left in (2, 1):  # the model provider, and copies of the key backup
        expect(page.locator("#obstacle")).to_have_text(f"Outside copies that aren't signed off: {left}.")
        request_id = page.url.split("/")[-2]
        assert cast.officer.post(f"/deletion-requests/{request_id}/close").status_code == 409
        page.get_by_label("What was done").first.fill("Confirmed in writing")
        page.get_by_role("button", name="Sign off").first.click()
    expect(page.locator("#obstacle")).to_have_count(0)
    page.get_by_role("button", name="Close request").click()
    expect(page.get_by_text("The request is closed")).to_be_visible()
    assert marker not in page.content().lower() and not (server.data / "keys" / trace_url.split("/")[-2]).exists()

    assert list(places_with(server, backup, marker.encode(), key)) == [set(), set()]
    page.goto(f"{cast.url}/audit/verify/")
    page.get_by_label("An older checkpoint").fill(checkpoint["note"])
    page.get_by_role("button", name="Verify").click()
    expect(page.locator("#report")).to_contain_text("The audit log verifies.")
    assert neighbour.items == before and neighbour.send("cat outputs/report").wait().outputs == ["whole\n"] * 2
    assert neighbour.id.encode() in backup.keys.read_bytes()
