"""What "Where did it go?" says that a model provider got is checked against what the provider's stand-in got."""

import json

import pytest

from apps.llm.endpoints import Endpoint
from tests.support.clients import RunHandle
from tests.support.flow import NAME, SPELL, Flow
from tests.support.installation import eventually
from tests.support.model_server import ModelServer, Refuse, run, say

PROVIDER = "model_provider"


def address_of(model):
    return model.url.split("/")[2]


def requests_with_name(script):
    return sum(NAME in json.dumps(request) for request in script.requests)


def seen_requests(flow, handle):
    return sum(each["count"] for each in flow.passages("out", handle, PROVIDER) if each["certainty"] == "seen")


def test_a_provider_is_seen_to_get_just_the_requests_that_carried_the_name(cast, model):
    scripts = [model.script(say("Hello"), run(SPELL), say("Done")) for _ in range(2)]
    scripts += [model.script(), model.script()]
    prompted = cast.owner.finish("Hello", scripts[0]).send(f"Write to {NAME}").wait()
    printed = cast.owner.finish("Hello", scripts[1]).send("Go on").wait()
    instructed = cast.owner.finish("Hello", scripts[2], agent={"instructions": f"You work for {NAME}."})
    labelled = cast.owner.finish("Hello", scripts[3], metadata={"customer": NAME})
    handles = [prompted, printed, instructed, labelled]

    flow = Flow(cast.officer)
    assert [requests_with_name(script) for script in scripts] == [2, 1, 1, 0]
    assert [seen_requests(flow, handle) for handle in handles] == [2, 1, 1, 0]
    assert [each["certainty"] for each in flow.passages("out", prompted)] == ["seen"]  # not the first turn's request
    assert flow.went_to(prompted, PROVIDER) == {address_of(model): "seen"}
    assert flow.came_from(prompted) == {("person", cast.owner.name): "seen"}
    assert flow.came_from(printed) == {("command", "A command's output"): "seen"}
    assert flow.went_to(labelled) == {}


@pytest.mark.slow
def test_a_provider_has_what_its_model_wrote(cast, model):
    script = model.script(say("Hello"), say(f"It is {NAME}."))
    handle = cast.owner.finish("Hello", script).send("Who is it?").wait()
    [passage] = Flow(cast.officer).passages("out", handle)
    assert requests_with_name(script) == 0
    assert (passage["certainty"], passage["count"]) == ("seen", 1)
    assert "own reply" in passage["what"]


@pytest.mark.slow
def test_what_the_model_was_not_told_is_only_possible(cast, model):
    cut_out = model.script(run(f"seq 20000; {SPELL}; seq 20000", max_output_tokens=100), say("Done"))
    in_a_file = model.script(run(f"{SPELL} > list"), say("Done"))
    refused = model.script(Refuse(400))
    handles = [cast.owner.finish("Go", cut_out), cast.owner.finish("Go", in_a_file), cast.owner.finish(NAME, refused)]
    by_the_playbook = cast.owner.finish(f"echo {NAME}")

    flow = Flow(cast.officer)
    assert [requests_with_name(script) for script in (cut_out, in_a_file)] == [0, 0]
    assert [flow.went_to(handle, PROVIDER) for handle in handles] == [{address_of(model): "possible"}] * 3
    assert flow.went_to(by_the_playbook) == {}


@pytest.mark.slow
def test_a_request_after_a_summary_no_longer_carries_it(cast, model):
    commands = [SPELL, *["seq 800"] * 9]

    def reply(script):
        if "tools" not in script.requests[-1]:
            return say("It has run some commands.")
        return run(commands.pop(0)) if commands else say("Done")

    script = model.script(*[reply] * 40)
    cast.set("prices", model=script.name, input=1, output=1, context_tokens=4000)
    handle = cast.owner.finish("Go", script)
    carrying = [request for request in script.requests if "tools" in request and NAME in json.dumps(request)]
    assert NAME not in json.dumps(script.requests[-1])
    assert seen_requests(Flow(cast.officer), handle) == len(carrying) > 0


@pytest.mark.slow
def test_each_request_is_laid_to_the_provider_of_its_time(cast, model):
    def connect(server):
        cast.connect(Endpoint(server.url, "responses", "key"))

    second = ModelServer()
    try:
        script = model.script()
        second.script(name=script.name)
        handle = cast.owner.finish("Hello", script)
        connect(second)
        handle.send(NAME).wait()
        assert Flow(cast.officer).went_to(handle, PROVIDER) == {address_of(second): "seen"}
        connect(model)
        handle.send("And now?").wait()
    finally:
        second.close()
    assert requests_with_name(script) == 1
    assert Flow(cast.officer).went_to(handle, PROVIDER) == {address_of(second): "seen", address_of(model): "seen"}
    stores = {each["store"]: each["copies"] for each in cast.officer.get(f"/runs/{handle.id}/data-map")["data"]}
    assert len(stores[PROVIDER]) == 2


@pytest.mark.slow
def test_a_fork_gets_it_from_its_source_and_sends_only_its_own_requests(cast, model):
    script = model.script()
    source = cast.owner.finish(f"About {NAME}", script)
    fork = RunHandle(cast.owner, cast.owner.post(f"/runs/{source.id}/fork", turn_id=source.turn.id).json()["id"])
    flow = Flow(cast.officer)
    assert flow.came_from(fork) == {("run", f"About {NAME}"): "seen"}
    assert flow.went_to(fork) == {}
    fork.send("Go on").wait()
    assert requests_with_name(script) == 2
    assert seen_requests(Flow(cast.officer), fork) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prompt", "files", "certainty"),
    [
        (f"# For {NAME}\n!true", {}, "seen"),
        ("!sh job.sh", {"job.sh": f"# {NAME}"}, "seen"),
        ("!true", {"list.csv": NAME}, "possible"),
    ],
)
def test_auto_review_is_a_way_to_the_provider(cast, model, prompt, files, certainty):
    judge = model.script(say(json.dumps({"risk": "low", "decision": "approve", "rationale": "It is needed."})))
    cast.set_policy(auto_review="decide", auto_review_model=judge.name)
    handle = cast.owner.finish(prompt, review="auto_review", files=files)
    assert requests_with_name(judge) == (certainty == "seen")
    flow = Flow(cast.officer)
    [review] = [each for each in flow.passages("out", handle) if "auto-review" in each["what"].lower()]
    assert (review["place"]["name"], review["certainty"]) == (address_of(model), certainty)
    assert len(flow.passages("out", handle)) == 1  # the playbook is no provider


@pytest.mark.slow
def test_codexs_requests_count_too(cast, model):
    script = model.script(run(SPELL), say("Done"))
    handle = cast.owner.finish("Go", script, options={"harness": "codex"})
    assert seen_requests(Flow(cast.officer), handle) == requests_with_name(script) == 1


@pytest.mark.slow
def test_a_program_that_drives_a_run_gets_the_result_and_may_tell_its_own_provider(cast):
    handle = cast.owner.start(None, "mine", options={"harness": "client"})
    cast.owner.post(f"/runs/{handle.id}/tool-calls?wait=30", name="exec_command", arguments={"cmd": SPELL}, key="a")
    eventually(lambda: handle.exit_codes == [0])
    flow = Flow(cast.officer)
    assert list(flow.went_to(handle, "program").values()) == ["seen"]
    assert list(flow.went_to(handle, PROVIDER).values()) == ["possible"]
