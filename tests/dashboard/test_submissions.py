"""A form does its work once, keeps what was typed, and shows its outcome in view."""

import html
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import psycopg
import pytest
import redis
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from apps.accounts.links import issue_link, set_password
from apps.accounts.models import User
from apps.audit.log import SYSTEM
from apps.runs.models import Run
from tests.support.browser import use_link
from tests.support.cast import CSRF_SECRET
from tests.support.clients import RunHandle
from tests.support.installation import eventually

pytestmark = pytest.mark.slow
PASSWORD = "correct horse battery"


class PlainForm:
    """A page's form, as a browser without scripts sends it."""

    def __init__(self, url, cookies, path):
        self.url = url
        self.cookies = cookies
        self.path = path
        self.token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)', self.get(path).text)[1]

    def get(self, path):
        return httpx2.get(self.url + path, cookies=self.cookies, timeout=60)

    def send(self, files=None, **fields):
        """Return the page that the browser ends on."""
        with httpx2.Client(base_url=self.url, cookies=self.cookies, follow_redirects=True, timeout=60) as client:
            return client.post(self.path, data={"csrfmiddlewaretoken": self.token, **fields}, files=files)

    def send_at_once(self, **fields):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda _: self.send(**fields), range(4)))


def plain_form(person, path):
    return PlainForm(person.url, person.cookies, path)


def secret_on(reply):
    return html.unescape(re.search(r'id="secret">([^<]+)', reply.text)[1])


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def new_run_page(cast, visit):
    page = visit(cast.owner, "/runs/new/")
    page.get_by_label("Model", exact=True).fill("playbook")
    return page


def expect_in_view(page, text):
    expect(page.get_by_text(text).first).to_be_in_viewport(ratio=1)


def messages_sent(handle):
    return [item.content[0].text for item in handle.items if getattr(item, "role", "") == "user"]


@contextmanager
def refusing_writes(server, table):
    server.sql(f"ALTER TABLE {table} ADD CONSTRAINT refuse_all CHECK (false) NOT VALID")
    try:
        yield
    finally:
        server.sql(f"ALTER TABLE {table} DROP CONSTRAINT refuse_all")


def test_concurrent_presses_and_a_reload_start_one_run_and_all_reach_it(cast):
    form = plain_form(cast.owner, "/runs/new/")
    fields = {"task": "true", "model": "playbook", "project": cast.project.slug}
    replies = [*form.send_at_once(**fields), form.send(**fields)]
    assert {reply.url.path for reply in replies} == {f"/runs/{Run.objects.get(project=cast.project).id}/"}


def test_a_changed_field_or_file_or_a_fresh_page_is_a_new_submission(cast):
    path = f"/projects/{cast.project}/templates/new/"
    form = plain_form(cast.owner, path)
    templates = cast.owner.sdk.beta.agents.environments.templates
    for _ in range(2):
        form.send(name="A", files={"uploads": ("a.txt", b"one")})
    assert len(templates.list().data) == 1
    form.send(name="B", files={"uploads": ("a.txt", b"one")})
    form.send(name="A", files={"uploads": ("a.txt", b"two")})
    plain_form(cast.owner, path).send(name="A", files={"uploads": ("a.txt", b"one")})
    assert len(templates.list().data) == 4


def test_each_press_of_add_shows_the_one_link_and_each_press_of_its_form_signs_in(cast):
    form = plain_form(cast.admin, f"/projects/{cast.project}/people/")
    replies = form.send_at_once(name=f"new-{cast.project}", kind="person", roles="member")
    assert [reply.status_code for reply in replies] == [200] * 4
    [link] = set(map(secret_on, replies))
    setting = PlainForm(cast.url, {"csrftoken": CSRF_SECRET}, link.removeprefix(cast.url))
    assert [reply.url.path for reply in setting.send_at_once(password=PASSWORD)] == ["/runs/"] * 4


def test_a_repeat_gets_the_first_message(cast):
    form = plain_form(cast.admin, f"/projects/{cast.project}/policy/")
    fields = {"based_on": 0, "sandbox_mode": "read-only", "approval_policy": "never", "approval_timeout_seconds": 9}
    assert all("Saved the policy." in reply.text for reply in form.send_at_once(**fields))
    assert cast.project.policy_versions.count() == 1


def test_a_token_outlasts_a_reload_for_its_sign_in_only_and_rests_nowhere_in_the_clear(cast, server, visit):
    page = visit(cast.owner, "/tokens/")
    page.get_by_label("Label").fill("laptop")
    button(page, "Create token").dblclick()
    token = page.locator("#secret").inner_text()
    page.reload()
    expect(page.locator("#secret")).to_have_text(token)
    assert cast.owner.user.tokens.filter(label="laptop").count() == 1

    server.sql("CHECKPOINT")
    kept = [bytes(content or b"") for (content,) in server.sql("SELECT content FROM dashboard_formrecord")]
    assert kept
    assert not any(token.encode() in content for content in kept)
    assert server.files_containing(token) == []
    cache = redis.Redis.from_url(server.redis_url)
    assert not any(token.encode() in (cache.dump(key) or b"") for key in cache.scan_iter())
    assert token not in str(page.context.cookies()) + page.url

    del cast.owner.cookies  # the same person, signed in elsewhere
    assert token not in httpx2.get(page.url, cookies=cast.owner.cookies).text
    server.sql("UPDATE dashboard_formrecord SET expires_at = now()")
    page.reload()
    expect_in_view(page, "can no longer be shown")
    assert token not in page.content()


def test_a_double_click_forks_once_and_the_same_message_can_be_sent_again(cast, visit):
    handle = cast.owner.finish("true")
    page = visit(cast.owner, f"/runs/{handle.id}/")
    composer = page.get_by_label("Follow-up message")
    for count in (1, 2):
        composer.fill("echo again")
        page.evaluate("() => [1, 2].forEach(() => document.querySelector('.composer').requestSubmit())")
        expect(composer).to_have_value("")
        handle.wait()
        assert messages_sent(handle).count("echo again") == count
    eventually(lambda: handle.snapshots)
    button(page, "Fork from here").first.dblclick()
    page.wait_for_url(lambda url: handle.id not in url)
    assert Run.objects.filter(project=cast.project).count() == 2


def lose_the_next_answer(page, pattern):
    def lose(route):
        route.fetch()
        route.abort()

    page.route(pattern, lose, times=1)


def test_after_a_lost_answer_the_text_stays_and_another_press_does_not_repeat_the_work(cast, visit):
    page = new_run_page(cast, visit)
    page.get_by_label("Task").fill("echo first")
    lose_the_next_answer(page, "**/runs/new/")
    button(page, "Start run").click()
    expect_in_view(page, "Sandgate didn't answer")
    expect(page.get_by_label("Task")).to_have_value("echo first")
    button(page, "Start run").click()
    composer = page.get_by_label("Follow-up message")
    composer.fill("echo second")
    [run] = cast.owner.get("/runs")["data"]

    lose_the_next_answer(page, "**/messages/")
    button(page, "Send").click()
    expect_in_view(page, "Sandgate didn't answer")
    expect(composer).to_have_value("echo second")
    button(page, "Send").click()
    expect_in_view(page, "That was done already")
    expect(page.locator("#transcript")).to_contain_text("echo second")
    handle = RunHandle(cast.owner, run["id"]).wait()
    assert messages_sent(handle) == ["echo first", "echo second"]


def test_what_is_typed_while_a_message_is_on_its_way_stays(cast, visit):
    page = visit(cast.owner, f"/runs/{cast.owner.finish('true').id}/")
    composer = page.get_by_label("Follow-up message")
    held = []
    page.route("**/messages/", lambda route: held.append(route))
    composer.fill("echo one")
    with page.expect_request("**/messages/"):
        composer.press("Control+Enter")
    composer.press_sequentially("echo two")
    held[0].continue_()
    expect(composer).to_have_value("echo two")


def test_a_refusal_keeps_the_chosen_files_and_shows_the_field(cast, visit):
    page = new_run_page(cast, visit)
    page.get_by_label("Task").fill("cat notes.txt")
    page.get_by_label("Files").set_input_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"kept"})
    page.get_by_label("Hosts, if restricted").fill("not a host!")
    page.evaluate("scrollTo(0, 0)")
    button(page, "Start run").click()
    expect_in_view(page, "Line 1:")
    expect(page.get_by_label("Hosts, if restricted")).to_be_focused()
    page.get_by_label("Hosts, if restricted").fill("")
    button(page, "Start run").click()
    expect(page.locator("#transcript")).to_contain_text("kept")


def test_a_failed_model_test_keeps_the_key(cast, model, visit):
    page = visit(cast.admin, f"/projects/{cast.project}/model/")
    page.get_by_label("Base URL").fill(model.url)
    page.get_by_label("API key").fill("sk-typed-once")
    page.get_by_label("Model", exact=True).fill("no-such-model")
    with page.expect_response(lambda response: response.request.method == "POST") as answer:
        button(page, "Test and connect").click()
    expect_in_view(page, "Nothing was saved")
    expect(page.get_by_label("API key")).to_have_value("sk-typed-once")
    assert "sk-typed-once" not in answer.value.text()


def test_a_failed_policy_save_keeps_the_trial_command(cast, visit):
    page = visit(cast.admin, f"/projects/{cast.project}/policy/")
    page.get_by_label("What would happen").fill("git push")
    page.get_by_label("It asks for escalation").check()
    page.get_by_label("Denied hosts").fill("not a host!")
    button(page, "Save policy").click()
    expect(page.get_by_text("Nothing was saved")).to_be_attached()
    expect(page.locator("#id_deny_error")).to_be_in_viewport()
    expect(page.get_by_label("What would happen")).to_have_value("git push")
    expect(page.get_by_label("It asks for escalation")).to_be_checked()


def test_saving_one_form_shows_that_in_view_and_keeps_what_is_typed_in_another(cast, visit):
    page = visit(cast.admin, f"/projects/{cast.project}/limits/")
    page.locator("[name=rates-person_hour]").fill("80")
    button(page, "Save rates").click()
    expect_in_view(page, "The rates are saved.")
    page.locator("[name=rates-person_hour]").fill("90")
    button(page, "Save thresholds").click()
    expect_in_view(page, "The thresholds are saved.")
    expect(page.locator("[name=rates-person_hour]")).to_have_value("90")


def test_a_server_error_keeps_the_secret_and_the_next_press_works(cast, server, visit):
    cast.expects_errors = True
    vault = cast.admin.vaults.create(name="Services")
    page = visit(cast.admin, f"/projects/{cast.project}/vaults/{vault.id}/")
    for label, text in {"Name": "Deploy", "Variable": "TOKEN", "Value": "a-secret-value", "Hosts": "a.test"}.items():
        page.get_by_label(label, exact=True).fill(text)
    with refusing_writes(server, "vault_credential"):
        button(page, "Add credential").click()
        expect_in_view(page, "This failed on the server")
    expect(page.get_by_label("Value", exact=True)).to_have_value("a-secret-value")
    button(page, "Add credential").click()
    expect(page.get_by_role("link", name="Deploy")).to_be_visible()


def test_a_refusal_in_a_dialog_shows_in_it_and_keeps_it_open(cast, visit):
    handle = cast.owner.start("sleep 600").wait("running")
    page = visit(cast.operator, f"/runs/{handle.id}/")
    page.locator("[data-dialog=stop-dialog]").click()
    page.get_by_label("Reason for stopping").fill("  ")
    button(page, "Stop run").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("This field is required")
    page.get_by_label("Reason for stopping").fill("Enough")
    button(page, "Stop run").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    handle.wait("stopped")


def sign_in(page, person):
    set_password(user=person.user, password=PASSWORD, actor=SYSTEM)
    page.get_by_label("Username").fill(person.name)
    page.get_by_label("Password").fill(PASSWORD)
    button(page, "Sign in").click()
    expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()


@pytest.mark.parametrize("kind", ["plain", "htmx"])
def test_a_lapsed_sign_in_loses_nothing_and_the_form_works_after_signing_in_elsewhere(cast, visit, kind):
    if kind == "htmx":
        page = visit(cast.owner, f"/runs/{cast.owner.finish('true').id}/")
        label = "Follow-up message"
        name = "Send"
    else:
        page = new_run_page(cast, visit)
        label = "Task"
        name = "Start run"
    page.get_by_label(label).fill("echo typed with care")
    Session.objects.filter(session_key__in=cast.owner.cookies.values()).delete()
    button(page, name).click()
    expect_in_view(page, "so nothing was done")
    with page.context.expect_page() as opened:
        page.locator("#toasts").get_by_role("link").click()
    sign_in(opened.value, cast.owner)
    button(page, name).click()
    expect(page.locator("#transcript")).to_contain_text("echo typed with care")


def test_trying_a_command_after_the_sign_in_lapsed_keeps_the_policy_being_edited(cast, visit):
    page = visit(cast.admin, f"/projects/{cast.project}/policy/")
    page.get_by_label("Denied hosts").fill("bad.host")
    Session.objects.filter(session_key__in=cast.admin.cookies.values()).delete()
    with page.expect_response(lambda response: "hx-redirect" in response.headers):
        page.get_by_label("What would happen").fill("git push")
    button(page, "Save policy").click()
    expect_in_view(page, "so nothing was done")
    expect(page.get_by_label("Denied hosts")).to_have_value("bad.host")


def test_a_form_is_not_sent_in_the_name_of_whoever_signed_in_since(cast, visit):
    page = visit(cast.admin, "/accounts/password/set/")
    for field in page.locator("[type=password]").all():
        field.fill("meant for the admin")
    other = page.context.new_page()
    other.goto(issue_link(user=cast.outsider.user, issuer=None))
    use_link(other, PASSWORD)
    page.locator("main").get_by_role("button").click()
    expect_in_view(page, "Someone else has signed in")
    assert User.objects.get(id=cast.outsider.user.id).check_password(PASSWORD)


@pytest.mark.parametrize("trouble", ["refuses writes", "is locked"])
def test_a_stop_goes_through_when_its_submission_cannot_be_recorded(cast, server, trouble):
    handle = cast.owner.start("sleep 600").wait("running")
    form = plain_form(cast.operator, "/operations/")
    form.path = "/operations/stop/"
    if trouble == "refuses writes":
        with refusing_writes(server, "dashboard_formrecord"):
            reply = form.send(target=f"run:{handle.id}", reason="Enough")
    else:
        with psycopg.connect(server.database_url) as database:
            database.execute("LOCK TABLE dashboard_formrecord")
            reply = form.send(target=f"run:{handle.id}", reason="Enough")
    assert reply.status_code == 200
    handle.wait("stopped")


def test_a_repeat_of_a_press_that_was_never_finished_says_so_and_the_next_one_works(cast, server):
    form = plain_form(cast.admin, f"/projects/{cast.project}/vaults/")
    form.send(name="Services")
    # This is the row that a web process leaves when it is killed during a request.
    server.sql("UPDATE dashboard_formrecord SET content = NULL, expires_at = now()")
    assert "may or may not have been done" in form.send(name="Services").text
    assert cast.project.vaults.count() == 1
    form.send(name="Services")
    assert cast.project.vaults.count() == 2
