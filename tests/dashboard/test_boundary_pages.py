import base64

import pytest
from playwright.sync_api import expect

from apps.audit.log import SYSTEM
from apps.environments.folders import add_root
from tests.support.desk import settled_button
from tests.support.installation import scratch_folder
from tests.support.upstream import write_files, zip_of

pytestmark = pytest.mark.slow

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PUSH = 'prefix_rule(["git", "push"], "prompt", justification="It publishes")'


def test_the_policy_editor_tries_commands_names_bad_lines_and_keeps_a_history(cast, visit):
    page = visit(cast.admin, f"/projects/{cast.project}/policy/")
    path = f"/projects/{cast.project}/policy"
    page.get_by_label("What would happen to this command?").fill("cd app && git push")
    expect(page.locator("#ruling")).to_contain_text("Runs")
    page.get_by_label("Rules", exact=True).fill(PUSH)
    expect(page.locator("#ruling")).to_contain_text("It publishes")

    page.get_by_label("Rules", exact=True).fill(f"{PUSH}\nprefix_rule(")
    page.get_by_label("Allowed hosts").fill("a.example\n\nhttps://b.example/docs")
    page.get_by_role("button", name="Save policy").click()
    expect(page.get_by_text("Line 3: this is a URL; type only the host, as in b.example.")).to_be_visible()
    expect(page.get_by_text("Invalid rules, line 2")).to_be_visible()
    assert cast.admin.get(path)["rules"] == ""

    page.get_by_label("Rules", exact=True).fill(PUSH)
    page.get_by_label("Allowed hosts").fill(" A.example., b.example  # Billing, for now")
    page.get_by_label("Hold artifacts").check()
    cast.set_policy(sandbox_mode="read-only")
    page.get_by_role("button", name="Save policy").click()
    expect(page.get_by_text("changed meanwhile")).to_be_visible()
    page.get_by_role("button", name="Save policy").click()
    expect(page.get_by_role("row", name=f"a.example Billing, for now {cast.admin.name}")).to_be_visible()
    assert cast.admin.get(path)["artifact_review"] is True

    page.get_by_role("link", name="Version 1").click()
    expect(page.get_by_text("+ sandbox_mode: read-only")).to_be_visible()
    page.get_by_role("link", name="Open in the editor").click()
    page.get_by_role("button", name="Save policy").click()
    expect(page.get_by_role("link", name="Version 3")).to_be_visible()
    assert (cast.admin.get(path)["sandbox_mode"], cast.admin.get(path)["artifact_review"]) == ("read-only", False)


def test_a_run_starts_from_a_template_with_an_upload_and_a_folder(cast, upstream, visit):
    cast.set_policy(network=upstream.network())
    root = scratch_folder()
    add_root(project=cast.project, path=str(root), actor=SYSTEM)
    _, url = upstream.repository("site", {"app.py": "def answer():\n    return 1\n"})
    page = visit(cast.owner, f"/projects/{cast.project}/templates/new/")
    for label, text in {"Name": "Site", "Repository": url, "Python packages": "greeter"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Save template").click()
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Setup commands").fill("greet > greeting")
    page.get_by_label("Network after setup").select_option("disabled")
    page.get_by_role("button", name="Save template").click()
    page.get_by_role("link", name="Start a run").click()
    expect(page.get_by_text("pip: greeter")).to_be_visible()

    page.get_by_label("Task").fill("cat greeting docs/a.txt data/b.txt; sed -i s/1/42/ app.py")
    page.get_by_label("Model").fill("playbook")
    page.get_by_label("Folder on the server").fill(str(write_files(root / "data", {"b.txt": "from the host"})))
    page.get_by_label("How the run gets it").select_option("read-only")
    page.get_by_label("Network after setup").select_option("enabled")
    page.get_by_role("button", name="Start run").click()
    expect(page.get_by_role("alert").first).to_contain_text("only narrow")
    page.get_by_label("Network after setup").select_option("")
    page.get_by_label("Archive").set_input_files(
        {"name": "a.zip", "mimeType": "application/zip", "buffer": zip_of({"docs/a.txt": "zipped "})}
    )
    page.get_by_role("button", name="Start run").click()
    expect(page.locator(".output").last).to_contain_text("hello from pip\nzipped from the host")

    page.get_by_role("link", name="Files", exact=True).click()
    page.get_by_role("link", name="data", exact=True).click()
    page.get_by_role("link", name="b.txt").click()
    expect(page.locator(".source")).to_contain_text("from the host")
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".diff-added .code-number")).to_have_text("42")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the patch").click()
    assert "+    return 42" in download.value.path().read_text()


def test_a_reviewer_previews_artifacts_safely_and_approves_the_diff(cast, visit):
    cast.set_policy(artifact_review=True)
    files = {
        "outputs/a.html": "<script>document.title = 'ran'</script>\npassword = hunter2hunter2",
        "outputs/b.png": PNG,
    }
    handle = cast.owner.finish("echo 'x = 1' > new.py", files=files)
    inbox = visit(cast.reviewer, "/approvals/", viewport={"width": 1200, "height": 1600})
    expect(inbox.locator(".source")).to_contain_text("<script>document.title")
    expect(inbox.get_by_text("Line 2: a password or token")).to_be_visible()
    assert "ran" not in inbox.title()

    owner = visit(cast.owner, f"/runs/{handle.id}/")
    expect(owner.get_by_text("In review")).to_have_count(2)
    settled_button(inbox).click()
    expect(owner.get_by_text("In review")).to_have_count(1)
    expect(inbox.locator("img.picture")).to_have_js_property("naturalWidth", 1)

    changes = visit(cast.reviewer, f"/runs/{handle.id}/changes/")
    changes.get_by_role("button", name="Review the diff as a whole").click()
    request = changes.locator("#request")
    expect(request.locator(".diff-added")).to_contain_text("x = 1")
    settled_button(changes).click()
    expect(request.get_by_text("Approved")).to_be_visible()
    owner.get_by_role("link", name="Changes").click()
    expect(owner.get_by_text("open only to those who can review")).to_be_visible()
    with owner.expect_download() as download:
        owner.get_by_role("link", name="Download this patch").click()
    assert "+x = 1" in download.value.path().read_text()
