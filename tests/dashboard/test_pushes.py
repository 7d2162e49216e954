import pytest
from playwright.sync_api import expect

from tests.support.desk import settled_button
from tests.support.pushing import COMMIT, MAIN, Pusher

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
def test_a_reviewer_reads_a_forced_push_and_approves_it(cast, upstream, gitea, visit):
    pusher = Pusher(cast, upstream, gitea, {"app.py": "def greet():\n    return 'hello'\n"})
    pusher.repository.push({"notes.txt": "x\n"}, message="Add the notes")
    handle = pusher.start(
        "git reset -q --hard HEAD~1 && sed -i s/hello/goodbye/ app.py",
        f"echo 'password = hunter2hunter2' > local.cfg && {COMMIT} 'Say goodbye {MARKUP}'",
        f"rm local.cfg && echo 'test: {{script: make}}' > .gitlab-ci.yml && {COMMIT} 'Run the tests in CI'",
        "git push --force",
    )
    approval = handle.pending()
    page = visit(cast.reviewer, f"/approvals/{approval['id']}/")
    request = page.locator(".request")
    expect(request.locator(".subject")).to_have_text(pusher.repository.url)
    expect(request.locator(".callout", has_text="1 commit would be lost")).to_contain_text("Add the notes")
    expect(request.locator(".callout", has_text="It may hold secrets")).to_contain_text("local.cfg: Line 1")
    expect(request.locator(".callout", has_text="It changes what CI runs")).to_contain_text(".gitlab-ci.yml")
    expect(request.locator(".commit > summary").last).to_contain_text(MARKUP)
    expect(request.locator(".pushed-ref > .call > .diff .diff-added", has_text="return 'goodbye'")).to_be_visible()
    page.set_viewport_size({"width": 390, "height": 800})
    request.locator(".commit > summary").last.click()
    expect(request.locator(".commit .call-summary", has_text="local.cfg").last).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    settled_button(page).click()
    handle.wait()
    assert pusher.repository.refs() == {MAIN: approval["action"]["refs"][0]["new"]}
    page = visit(cast.owner, f"/runs/{handle.id}/network/")
    expect(page.locator("tbody tr").first).to_contain_text("push main (forced) to")
    page.locator("#show-requests").click()
    expect(page.locator("tbody tr").last).to_contain_text("/info/refs?service=git-upload-pack")
    expect(visit(cast.reviewer, "/approvals/?show=closed").locator("tbody")).to_contain_text(
        "the host answered HTTP 200"
    )


@pytest.mark.slow
def test_a_reviewer_reads_a_requests_body_as_text(cast, upstream, visit):
    rule = {"host": "api.test", "methods": ["POST"], "path": "/**", "decision": "ask"}
    cast.set_policy(network=upstream.network("api.test", requests=[rule]))
    handle = cast.owner.start(f"curl -sS -H 'Sudo: root' -d '{MARKUP}' {upstream.url(path='/x')}", network="enabled")
    page = visit(cast.reviewer, f"/approvals/{handle.pending()['id']}/")
    subjects = page.locator(".request .subject")
    expect(subjects.first).to_have_text(f"POST {upstream.entry()}/x")
    expect(subjects.nth(1)).to_contain_text("Sudo: root")
    expect(subjects.last).to_have_text(MARKUP)
    settled_button(page).click()
    assert handle.wait().outputs == ["hello\n"]
