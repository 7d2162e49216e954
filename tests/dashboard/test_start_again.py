"""A run whose setup failed can be started again, with its inputs corrected."""

import re

import openai
import pytest
from playwright.sync_api import expect

from apps.runs.models import Run
from tests.environments.test_archives import archive
from tests.support.clients import RunHandle
from tests.support.upstream import zip_of


def press_start(page, cast):
    page.get_by_role("button", name="Start run").click()
    expect(page).to_have_url(re.compile(r"/runs/run_[^/]+/$"))
    return RunHandle(cast.owner, page.url.split("/")[-2]).wait()


def test_a_wrong_branch_is_corrected_and_all_else_is_kept(cast, upstream, visit):
    cast.set_policy(network=upstream.network())
    _, url = upstream.repository("again", {"a": "cloned "})
    vault_id = cast.admin.add_credential("a-secret-value", upstream.entry()).vault_id
    page = visit(cast.owner, "/runs/new/")
    page.get_by_label("Task").fill("cat a upload.txt zipped set-up; git rev-parse --is-shallow-repository")
    page.get_by_label("Model", exact=True).fill("playbook")
    page.get_by_label("Repository").fill(url)
    page.get_by_label("Branch, tag or commit").fill("mian")
    page.get_by_label("Depth").fill("1")
    page.get_by_label("Setup commands").fill("printf 'set up ' > set-up")
    page.get_by_label("Services").check()
    for label, name, content in (("Files", "upload.txt", b"up "), ("Archive", "a.zip", zip_of({"zipped": "zip "}))):
        page.get_by_label(label, exact=True).set_input_files({"name": name, "mimeType": "a/b", "buffer": content})
    failed = press_start(page, cast)
    assert failed.state == "failed"

    page.get_by_role("link", name="Start again").click()
    expect(page.get_by_text("no branch, tag or commit 'mian'")).to_be_visible()
    page.get_by_label("Branch, tag or commit").fill("main")
    again = press_start(page, cast)
    assert again.outputs[-1] == "cloned up zip set up true\n"
    assert Run.objects.get(id=again.id).vault_ids == [vault_id]
    assert again.id in cast.officer.web.get(f"/runs/{failed.id}/data/").text


def test_a_run_from_the_api_has_a_field_for_each_repository_and_command(cast, upstream, visit):
    cast.set_policy(network=upstream.network())
    _, url = upstream.repository("again-twice", {"a": "cloned "})
    failed = cast.owner.finish(
        "cat one/a two/a first second kept; echo $NAME; ls dropped",
        workspace=[
            {"type": "git", "url": url, "path": "one"},
            {"type": "git", "url": f"{url}-typo", "path": "two"},
            archive(zip_of({"kept": "kept "})),
        ],
        setup=["false; printf '1 ' > first", "exit 1"],
        files={"dropped": ""},
        env={"NAME": "value"},
        metadata={"ticket": "7"},
    )
    page = visit(cast.owner, f"/runs/{failed.id}/again/")
    page.get_by_label("Repository in /workspace/two").fill(url)
    page.get_by_label("Setup command 2").fill("printf '2 ' > second")
    page.get_by_label("/workspace/dropped").check()
    again = press_start(page, cast)
    assert again.outputs[-1].startswith("cloned cloned 1 2 kept value\nls: cannot access 'dropped'")
    assert again.session.metadata == {"ticket": "7"}


def test_send_and_fork_point_to_it_and_only_the_owner_of_a_failed_run_gets_it(cast):
    failed = cast.owner.finish("true", setup=["exit 3"])
    path = f"/runs/{failed.id}/again/"
    with pytest.raises(openai.ConflictError, match=f"Start again.*{path}"):
        failed.send("Go on")
    assert path in cast.owner.post(f"/runs/{failed.id}/fork", turn_id=failed.turn.id).text
    assert "Follow-up message" not in failed.page
    assert "Fork from here" not in failed.page
    assert cast.owner.web.get(path).status_code == 200
    assert cast.admin.web.get(path).status_code == 403
    assert cast.owner.web.get(f"/runs/{cast.owner.finish('true').id}/again/").status_code == 409


def test_it_is_no_way_to_widen_a_templates_network(cast):
    template = cast.owner.sdk.beta.agents.environments.templates.create(setup_commands=[{"command": "exit 3"}])
    failed = cast.owner.finish("true", environment={"environment_template_id": template.id})
    typed = {"task": "true", "model": "playbook", "project": cast.project.slug}
    path = f"/runs/{failed.id}/again/"
    assert "would widen" in cast.owner.web.post(path, data=typed | {"network": "enabled"}).text
    assert cast.owner.web.post(path, data=typed | {"network": "disabled"}).status_code == 302
