"""A coding job on a new installation and a real Gitea, from clone to pull request. It asks once."""

import os
from pathlib import Path

import pytest
import simplejson
from playwright.sync_api import expect

from tests.support.browser import use_link
from tests.support.clients import Caller
from tests.support.desk import settled_button
from tests.support.installation import Installation
from tests.support.model_server import call, patch, run, say

pytestmark = pytest.mark.slow
RIGHT, WRONG = """    '\\t': '\\\\t',""", """    '\\t': '\\\\n',"""
TESTS = "python3 -m unittest simplejson.tests.test_encode_basestring_ascii simplejson.tests.test_pass1"
ENCODER = "simplejson/encoder.py"


def published_source():
    package = Path(simplejson.__file__).parent
    return {str(path.relative_to(package.parent)): path.read_text() for path in package.rglob("*.py")}


def map_hosts(admin, upstream):
    """The names of the tests' servers are all that is added to the project's first policy."""
    policy = admin.get("/projects/default/policy")
    policy["network"]["hosts"] = upstream.network()["hosts"]
    admin.put("/projects/default/policy", **policy)


def test_a_published_package_goes_from_clone_to_a_draft_pull_request_with_one_approval(model, upstream, gitea, visit):
    source = published_source()
    assert source[ENCODER].count(RIGHT) == 1
    with_a_bug = {**source, ENCODER: source[ENCODER].replace(RIGHT, WRONG), ".gitignore": "__pycache__/\n"}
    repository = gitea.repository(with_a_bug)
    main = repository.refs()["refs/heads/main"]
    script = model.script(
        run("git switch --create encode-tabs"),
        run("python3 -m pip install greeter && greet", yield_time_ms=120_000),
        run(TESTS, yield_time_ms=120_000),
        patch(f"*** Update File: {ENCODER}\n@@ ESCAPE_DCT = {{\n-{WRONG}\n+{RIGHT}"),
        run(TESTS, yield_time_ms=120_000),
        run("git commit --all --message 'Encode tabs as tabs'"),
        call("open_pull_request", {"title": "Encode tabs as tabs", "body": "They came out as line breaks."}),
        say("The fix is in a draft."),
    )
    settings = {
        "SANDGATE_MODEL_BASE_URL": model.url,
        "SANDGATE_EXTRA_CA_FILE": str(upstream.ca_file),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_EXTRA_INDEX_URL": "",
        "PIP_INDEX_URL": upstream.url("pypi.test", "/simple"),
    }
    with Installation(environment=settings) as sandgate:
        page = visit.open(sandgate.first_link)
        use_link(page)
        map_hosts(Caller.from_command_line(sandgate, "second-admin", "admin"), upstream)
        token = gitea.token()
        page.goto(f"{sandgate.url}/projects/default/forges/")
        page.get_by_label("Kind").select_option("Gitea")
        page.get_by_label("Address").fill(gitea.url)
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Test and connect").click()
        expect(page.get_by_text("Its account is robot.")).to_be_visible()

        engineer = Caller.from_command_line(sandgate, "engineer", "member")
        workspace = [{"type": "git", "url": repository.url}]
        handle = engineer.start("Tabs are encoded wrongly.", script, network="enabled", workspace=workspace)
        approval = handle.pending()
        page.goto(f"{sandgate.url}/runs/{handle.id}/")
        card = page.locator(".request")
        expect(card).to_contain_text("opens a draft pull request")
        expect(card).to_contain_text(approval["action"]["commit"][:10])
        expect(card).to_contain_text(ENCODER)
        expect(card).to_contain_text(RIGHT.strip())
        assert repository.refs() == {"refs/heads/main": main}

        settled_button(page).click()
        expect(page.locator("#transcript")).to_contain_text("The fix is in a draft.", timeout=60_000)
        [pull] = repository.pull_requests()
        expect(page.get_by_role("link", name="#1 Encode tabs as tabs")).to_have_attribute("href", pull["html_url"])
        assert [(each["kind"], each["status"]) for each in handle.approvals] == [("pull_request", "approved")]
        assert sandgate.files_containing(token) == []

    branched, installed, failing, _, passing, committed, opened = script.results
    assert all("exited with code 0" in result for result in (branched, installed, passing, committed))
    assert "hello from pip" in installed
    assert "FAILED (failures=" in failing
    assert pull["html_url"] in opened
    assert token not in str(script.requests)

    head = pull["head"]["ref"]
    assert (pull["state"], pull["draft"]) == ("open", True)
    assert repository.refs() == {"refs/heads/main": main, f"refs/heads/{head}": approval["action"]["commit"]}
    assert repository.git("diff", "--name-only", "main", head) == ENCODER
    assert repository.git("show", f"{head}:{ENCODER}") == source[ENCODER].strip()
    assert repository.git("log", "--format=%an", f"main..{head}") == "engineer"
