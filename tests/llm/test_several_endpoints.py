"""A project with several endpoints, as its admin sets them up on the Model page."""

import html

import openai
import pytest
from playwright.sync_api import expect

from apps.llm.presets import PRESETS
from tests.llm.ways import answers, has_picture, sent
from tests.support.installation import eventually
from tests.support.model_server import ModelServer, Refuse, call, freeform, run, say


@pytest.fixture
def second():
    server = ModelServer()
    yield server
    server.close()


def post(cast, **fields):
    reply = cast.admin.web.post(f"/projects/{cast.project}/model/", data=fields, follow_redirects=True)
    return html.unescape(reply.text)


def connect(cast, server, script, api="chat", **fields):
    return post(cast, **{"base_url": server.url, "api": api, "model": script.name, **fields})


def test_a_name_picks_its_endpoint_with_that_endpoints_key_and_protocol(cast, model, second):
    near = model.script(say("Near."))
    far = second.script(say("Far."))
    connect(cast, model, near, api_key="near-key")
    assert "only listed names run" in connect(cast, second, far, "messages", api_key="far-key")
    assert answers(cast.owner.finish("Go", near)) == ["Near."]
    assert answers(cast.owner.finish("Go", far)) == ["Far."]
    assert "far-key" not in str(near.headers[0])
    assert "far-key" in str(far.headers[0])
    assert "max_tokens" in far.requests[0]


def test_an_unlisted_name_goes_to_an_only_endpoint_and_then_only_where_an_admin_says(cast, model, second):
    unlisted = model.script()
    listed = model.script()
    connect(cast, model, listed)
    older = cast.owner.finish("First", unlisted)
    connect(cast, second, second.script())
    with pytest.raises(openai.BadRequestError, match=f"Its models are: .*{listed.name}"):
        cast.owner.start("Second", unlisted)
    assert "nothing was sent" in older.send("Third").wait().turn.error.message
    assert len(unlisted.requests) == 1

    post(cast, action="others", endpoint=cast.project.endpoints.get(base_url=model.url).id)
    assert older.send("Fourth").wait().turn.status == "completed"


def test_a_disconnected_endpoints_runs_do_not_move_to_the_one_that_is_left(cast, model, second):
    private = second.script()
    elsewhere = model.script(name=private.name)
    connect(cast, model, model.script())
    connect(cast, second, private)
    handle = cast.owner.finish("Private words", private)
    post(cast, action="disconnect", endpoint=cast.project.endpoints.get(base_url=second.url).id)
    assert handle.send("More").wait().turn.status == "failed"
    assert elsewhere.requests == []


def test_a_name_is_at_one_endpoint_only(cast, model, second):
    script = model.script()
    twin = second.script(name=script.name)
    connect(cast, model, script)
    assert "already picks" in connect(cast, second, twin)
    assert (cast.project.endpoints.count(), twin.trial_headers) == (1, [])


def test_residency_is_judged_for_each_endpoint(cast, model, second, settings):
    near = model.script()
    far = second.script()
    connect(cast, model, near, region=settings.REGION)
    connect(cast, second, far, region="far-away")
    cast.officer.put(f"/projects/{cast.project}/residency", regions=settings.REGION)
    assert cast.owner.finish("Go", near).turn.status == "completed"
    with pytest.raises(openai.PermissionDeniedError, match="far-away"):
        cast.owner.start("Go", far)
    assert far.requests == []
    assert "Runs on some models are refused" in cast.officer.web.get(f"/projects/{cast.project}/data/").text


def test_connecting_the_same_place_again_adds_the_model_and_keeps_the_key_and_the_terms(cast, model):
    connect(cast, model, model.script(), api_key="the-key", region="eu", retention_days="0")
    connect(cast, model, model.script(), base_url=f"\u200b {model.url}/chat/completions/ ")
    row = cast.project.endpoints.get()
    assert (row.api_key, row.region, row.retention_days) == ("the-key", "eu", 0)
    assert cast.project.listed_models.filter(endpoint=row).count() == 2


def test_another_key_and_model_at_the_same_place_leave_the_first_key_alone(cast, model):
    first = model.script()
    connect(cast, model, first, api_key="first-key")
    connect(cast, model, model.script(), api_key="second-key")
    cast.owner.finish("Go", first)
    assert first.headers[0]["Authorization"] == "Bearer first-key"


def test_a_new_address_voids_the_tests_of_the_models_that_were_not_tried_there(cast, model, second):
    tried = model.script()
    second.script(name=tried.name)
    connect(cast, model, model.script())
    connect(cast, model, tried)
    path = f"/projects/{cast.project}/model/?change={cast.project.endpoints.get().id}"
    cast.admin.web.post(path, data={"base_url": second.url, "api": "chat", "model": tried.name})
    assert [each.name for each in cast.project.listed_models.filter(calls_tools=True)] == [tried.name]
    assert cast.admin.web.get(path).status_code == 302  # as after Back


@pytest.mark.parametrize("harness", ["sandgate", pytest.param("codex", marks=pytest.mark.slow)])
def test_a_running_turn_takes_up_a_new_key_and_stops_at_a_disconnect(cast, model, second, server, harness):
    until = "until test -e {}; do sleep 0.1; done; sleep 0.6"
    script = model.script(*(run(until.format(name), yield_time_ms=30_000) for name in "ab"))
    connect(cast, model, script, "responses", api_key="old-key")
    connect(cast, second, second.script())
    handle = cast.owner.start("Go", script, options={"harness": harness})

    def after_call(count, name, change):
        eventually(lambda: [each["status"] for each in handle.calls][count - 1 :] == ["running"])
        change()
        (server.workspace(handle.id) / name).touch()

    after_call(1, "a", lambda: connect(cast, model, script, "responses", api_key="new-key"))
    after_call(2, "b", lambda: post(cast, action="disconnect", endpoint=cast.project.endpoints.get(api="responses").id))
    assert "nothing was sent" in handle.wait().turn.error.message
    assert [headers["Authorization"] for headers in script.headers] == ["Bearer old-key", "Bearer new-key"]


def on_trial(model, reply):
    script = model.script(*[reply] * 10)
    script.passes_trial = False
    return script


@pytest.mark.parametrize(
    ("reply", "listing", "words"),
    [
        (say("I am ready."), None, "didn't call the tool"),
        (Refuse(400, '"auto" tool choice requires a flag'), {"max_model_len": 32768}, "--enable-auto-tool-choice"),
        (call("report_ready", {}), {"owned_by": "llamacpp", "meta": {"n_ctx": 4096}}, "--ctx-size 32768"),
        (Refuse(401, "Wrong key"), None, "Check the API key."),
    ],
)
def test_a_model_that_could_not_do_a_run_is_not_connected_and_the_fix_is_named(cast, model, reply, listing, words):
    script = on_trial(model, reply)
    script.listing = listing
    page = connect(cast, model, script)
    assert words in page
    assert "Nothing was saved" in page
    assert not cast.project.endpoints.exists()


def test_a_model_without_pictures_is_connected_and_the_page_says_what_works(cast, model):
    def reply(script):
        if has_picture(script.requests[-1]):
            return Refuse(500, "image input is not supported")
        return call("report_ready", {})

    script = on_trial(model, reply)
    script.listing = {"owned_by": "llamacpp", "meta": {"n_ctx": 32768}}
    page = connect(cast, model, script)
    assert all(words in page for words in ("It called a tool.", "32,768 tokens", "--mmproj", "no pictures"))


@pytest.mark.parametrize("takes_it", [True, False])
def test_the_patch_tool_is_freeform_where_the_test_saw_such_a_call(cast, model, server, takes_it):
    patch = '*** Begin Patch\n*** Add File: a.txt\n+"quoted"\n*** End Patch'

    def reply(script):
        request = script.requests[-1]
        is_freeform = takes_it and any(tool["type"] == "custom" for tool in request.get("tools", []))
        if "report_ready" in sent(request):
            return freeform("report_ready", "ready") if is_freeform else call("report_ready", {})
        if script.results or "tools" not in request:
            return say("Done.")
        return freeform("apply_patch", patch) if is_freeform else call("apply_patch", {"input": patch})

    script = on_trial(model, reply)
    connect(cast, model, script, "responses")
    handle = cast.owner.finish("Go", script)
    assert (server.workspace(handle.id) / "a.txt").read_text() == '"quoted"\n'
    kind = "custom_tool_call" if takes_it else "function_call"
    assert [item["type"] for item in script.requests[-1]["input"][1:]] == [kind, f"{kind}_output"]


def test_a_preset_fills_in_the_form_and_new_run_offers_each_model(cast, model, second, visit):
    near = model.script()
    far = second.script(say("From afar."))
    connect(cast, second, far, region="us")
    page = visit(cast.admin, f"/projects/{cast.project}/model/")
    for preset in PRESETS.values():
        page.get_by_label("Provider", exact=True).select_option(label=preset.label)
        expect(page.get_by_label("Base URL")).to_have_value(preset.base_url)
        expect(page.get_by_label("Protocol")).to_have_value(preset.api)
    page.get_by_label("Base URL").fill(model.url)
    page.get_by_label("Model", exact=True).fill(near.name)
    page.get_by_role("button", name="Test and connect").click()
    expect(page.locator("#trial")).to_contain_text("It named a picture's colour.")

    page.goto(f"{cast.url}/runs/new/")
    expect(page.get_by_label("Model", exact=True)).to_have_value(near.name)
    page.get_by_role("button", name=far.name).click()
    page.get_by_label("Task").fill("Go")
    page.get_by_role("button", name="Start run").click()
    expect(page.get_by_text("From afar.")).to_be_visible()
