"""The main job on a new installation. Only the model is a stand-in."""

import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
import simplejson
from playwright.sync_api import expect

from tests.support.browser import use_link
from tests.support.clients import inline
from tests.support.desk import settled_button
from tests.support.installation import Installation
from tests.support.model_server import escalate, patch, run, say, think

pytestmark = pytest.mark.slow
RIGHT, WRONG = """    '\\t': '\\\\t',""", """    '\\t': '\\\\n',"""
TESTS = "python3 -B -m unittest simplejson.tests.test_encode_basestring_ascii simplejson.tests.test_pass1"


def package_with_a_bug():
    package, archive = Path(simplejson.__file__).parent, io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for path in sorted(package.rglob("*.py")):
            source = path.read_bytes()
            if path == package / "encoder.py":
                assert source.count(RIGHT.encode()) == 1
                source = source.replace(RIGHT.encode(), WRONG.encode())
            entry = tarfile.TarInfo(str(path.relative_to(package.parent)))
            entry.size = len(source)
            tar.addfile(entry, io.BytesIO(source))
    return archive.getvalue()


def program(base_url, token, model_name):
    """What an application would write for OpenAI's own API, but for the first line."""
    client = openai.OpenAI(base_url=base_url, api_key=token, _strict_response_validation=True)
    stream = client.beta.agents.sessions.create(
        agent={"model": model_name},
        environment={
            "type": "openai_hosted",
            "files": [inline("/workspace/source.tar.gz", package_with_a_bug())],
            "setup_commands": [
                {"command": "tar xzf source.tar.gz && rm source.tar.gz"},
                {"command": "git init -q && git add simplejson && git commit -qm Import"},
            ],
        },
        input="Tabs are encoded wrongly. Fix it and commit.",
        stream=True,
    ).with_result_collection()
    streamed = "".join(event.delta for event in stream if event.type.endswith("command_execution_output.delta"))
    result = stream.get_final_result()
    artifact = client.beta.agents.sessions.artifacts.for_result(result).content("/workspace/outputs/fix.patch")
    return result, streamed, artifact.text


def test_an_agent_fixes_a_real_package_and_a_reviewer_approves_its_commit(model, visit):
    script = model.script(
        [think("Start with the tests.", "opaque"), say("Running the tests."), run(TESTS)],
        patch(f"*** Update File: simplejson/encoder.py\n@@ ESCAPE_DCT = {{\n-{WRONG}\n+{RIGHT}"),
        run(TESTS),
        run("git commit -qam 'Encode tabs as tabs'"),
        escalate("git commit -qam 'Encode tabs as tabs'", "Committing writes to .git."),
        run("git format-patch -1 --stdout > outputs/fix.patch"),
        say("Fixed and committed."),
    )
    with Installation(environment={"SANDGATE_MODEL_BASE_URL": model.url}) as sandgate, ThreadPoolExecutor() as pool:
        assert f"Sandgate is running at {sandgate.url}" in sandgate.output
        page = visit.open(sandgate.first_link)
        use_link(page)
        page.goto(f"{sandgate.url}/projects/default/policy/")
        expect(page.get_by_text("The policy in force matches Coding.")).to_be_visible()
        page.get_by_role("button", name="Ask before git writes").click()
        page.get_by_role("button", name="Save policy").click()
        expect(page.get_by_text("The policy in force matches Ask before git writes.")).to_be_visible()
        page.goto(f"{sandgate.url}/runs/")
        sandgate.cli("add_user", "app", "--role", "member", "--service")
        running = pool.submit(program, f"{sandgate.url}/v1", sandgate.cli("add_token", "app"), script.name)

        page.get_by_role("link", name="Tabs are encoded wrongly").click()
        expect(page.locator("#run-header")).to_contain_text("Waiting")
        expect(page.locator("#transcript")).to_contain_text("FAILED (failures=")
        expect(page.locator(".request")).to_contain_text("Committing writes to .git.")
        expect(page).to_have_title("(1) Tabs are encoded wrongly. Fix it and commit. · Sandgate")
        [workspace] = (sandgate.data / "runs").glob("*/workspace")
        assert "Encode tabs" not in (workspace / ".git/logs/HEAD").read_text()
        assert not running.done()

        settled_button(page).click()
        result, streamed, artifact = running.result(60)

        expect(page.locator("#transcript")).to_contain_text("Fixed and committed.")
        expect(page.get_by_role("link", name="fix.patch")).to_be_visible()
        assert "Encode tabs" in (workspace / ".git/logs/HEAD").read_text()

    before, patched, after, blocked, committed, _ = script.results
    assert "exited with code 1" in before and "FAILED (failures=" in before
    assert "M simplejson/encoder.py" in patched
    assert "exited with code 0" in after and after.rstrip().endswith("OK")
    assert "Read-only file system" in blocked
    assert "exited with code 0" in committed
    assert "FAILED (failures=" in streamed and "\nOK\n" in streamed
    assert result.output_text == "Fixed and committed."
    assert "Subject: [PATCH] Encode tabs as tabs" in artifact and f"-{WRONG}\n+{RIGHT}" in artifact
