import openai
import pytest
from playwright.sync_api import expect

from apps.accounts.models import Project
from apps.policy.new_projects import FIRST_POLICY
from apps.policy.versions import current_policy
from tests.support.clients import RunHandle
from tests.support.desk import settled_button
from tests.support.model_server import say

pytestmark = pytest.mark.slow


def test_the_empty_page_offers_a_tour_whose_owner_decides_but_cannot_change_it(cast, visit):
    page = visit(cast.owner, "/runs/")
    page.get_by_role("button", name="Start the tour").click()
    expect(page.get_by_text("the audit log will say so")).to_be_visible()
    tour = RunHandle(cast.owner, page.url.split("/")[-2])
    with pytest.raises(openai.ConflictError, match="fixed script"):
        tour.send("!anything")
    with pytest.raises(openai.ConflictError, match="fixed script"):
        cast.owner.sessions.update(tour.id, agent={"model": "another"})

    settled_button(page).click()
    expect(page.get_by_role("link", name="history.txt")).to_be_visible()
    assert tour.wait().exit_codes == [1, 0, 128, 0, 0]
    assert [entry["exception"] for entry in cast.audit(tour) if entry["exception"]] == ["self_approval.tour"]


def test_a_new_projects_tour_commits_freely_and_asks_once_with_a_rehearsal(cast, visit):
    cast.as_new_project()
    page = visit(cast.owner, "/runs/")
    page.get_by_role("button", name="Start the tour").click()
    expect(page.locator(".rehearsal")).to_contain_text("- Run the tests before each commit.")
    tour = RunHandle(cast.owner, page.url.split("/")[-2])
    settled_button(page).click()
    expect(page.get_by_role("link", name="history.txt")).to_be_visible()
    assert tour.wait().exit_codes == [1, 0, 0, 1, 0, 0]
    assert len(tour.approvals) == 1


def test_the_checklist_connects_a_model_only_once_it_answers(cast, server, model, visit):
    script = model.script(say("Hello from the model."))
    page = visit(cast.admin, "/runs/")
    page.get_by_role("link", name="Test it").click()
    page.get_by_label("Base URL").fill(model.url)
    page.get_by_label("Protocol").select_option("chat")
    for name, outcome in (("missing", "The model missing does not exist"), (script.name, "The endpoint is connected")):
        assert not cast.project.endpoints.exists()
        page.get_by_label("API key").fill("sk-typed-into-the-page")
        page.get_by_label("Model", exact=True).fill(name)
        page.get_by_role("button", name="Test and connect").click()
        expect(page.get_by_text(outcome)).to_be_visible()
    assert "sk-typed" not in page.content()
    assert server.files_containing("sk-typed-into-the-page") == []

    page.goto(f"{cast.url}/start/")
    page.get_by_role("link", name="Invite someone").click()
    expect(page.get_by_label("reviewer:")).to_be_checked()

    page.goto(f"{cast.url}/runs/new/")
    page.get_by_label("Task").fill("Say hello")
    page.get_by_role("button", name="Start run").click()
    expect(page.get_by_text("Hello from the model.")).to_be_visible()
    assert script.headers[0]["Authorization"] == "Bearer sk-typed-into-the-page"


def test_no_stored_key_goes_to_a_new_address(cast, model):
    script = model.script()
    url = f"/projects/{cast.project}/model/"
    form = {"api": "responses", "model": script.name}
    assert "valid port" in cast.admin.web.post(url, data={**form, "base_url": "http://127.0.0.1:99999/v1"}).text
    keys = []
    for base_url, key in ((f"{model.url}/a", ""), (model.url, "stored"), (model.url, ""), (f"{model.url}/b", "")):
        changed = cast.project.endpoints.values_list("id", flat=True).first() or ""
        typed = {**form, "base_url": base_url, "api_key": key}
        assert cast.admin.web.post(url, params={"change": changed}, data=typed).status_code == 302
        keys.append(script.trial_headers[-1]["Authorization"].split()[1])
    assert keys == ["none", "stored", "stored", "none"]


def test_a_new_run_takes_files_and_setup_and_a_refusal_keeps_the_task(cast, visit):
    page = visit(cast.owner, "/runs/new/")
    page.get_by_label("Task").fill("cat copy\ntouch new")
    page.get_by_label("Model", exact=True).fill("playbook")
    page.get_by_label("Setup commands").fill("cp notes.txt copy\necho done >> copy")
    page.get_by_text("a narrower boundary").click()
    page.get_by_label("Sandbox mode").select_option("danger-full-access")
    page.get_by_role("button", name="Start run").click()
    expect(page.get_by_text("would widen")).to_be_visible()

    page.get_by_label("Sandbox mode").select_option("read-only")
    page.get_by_label("Files").set_input_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"uploaded "})
    page.get_by_role("button", name="Start run").click()
    expect(page.locator(".output")).to_contain_text(["uploaded done", "Read-only file system"])


def test_an_admin_makes_a_project_and_sets_its_policy(cast, visit):
    page = visit(cast.admin, "/projects/")
    page.get_by_label("Name").fill(f"{cast.project}-2")
    page.get_by_role("button", name="Create project").click()
    expect(page.get_by_role("link", name=f"Manage {cast.admin.name}")).to_be_visible()
    assert current_policy(Project.objects.get(slug=f"{cast.project}-2").id) == (1, FIRST_POLICY)

    page.goto(f"{cast.url}/projects/{cast.project}/policy/")
    page.get_by_label("untrusted:").check()
    page.get_by_role("button", name="Save policy").click()
    expect(page.get_by_text("Version 1.")).to_be_visible()
    assert "untrusted" in cast.owner.start("true").pending()["because"]
