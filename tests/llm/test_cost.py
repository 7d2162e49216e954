"""Requests that a cache can serve, and usage that is all counted."""

import itertools
import json

import pytest

from tests.llm.ways import in_ways, png
from tests.support.model_server import call, escalate, run, say, think
from tests.support.model_streams import Ended

CACHE_MARK = ', "cache_control": {"type": "ephemeral"}'


def prompt_of(request):
    """Return the parts that a provider turns into tokens, in their order."""
    items = request.get("input") or request["messages"]
    if "max_tokens" in request:
        items = [{"role": message["role"], **block} for message in items for block in message["content"]]
    parts = [request.get("tools"), request.get("instructions"), request.get("system"), request.get("thinking")]
    parts += [{name: value for name, value in item.items() if name != "id"} for item in items]
    return [json.dumps(part).replace(CACHE_MARK, "") for part in parts]


@in_ways()
def test_each_request_only_adds_to_the_one_before_across_waits_and_turns(cast, model, way):
    plan = {"plan": [{"step": "Look", "status": "in_progress"}]}
    script = model.script(
        [think("Hm.", "opaque"), say("Looking."), run("echo a"), call("update_plan", plan)],
        call("view_image", {"path": "a.png"}),
        escalate("true"),
        say("One."),
        run("git init -q repository"),
    )
    handle = way.start(cast, "Go", script, files={"AGENTS.md": "Be brief.", "a.png": png()})
    cast.reviewer.decide(handle.pending())
    handle.wait().send("More").wait()
    prompts = [prompt_of(request) for request in script.requests]
    assert len(prompts) == 6
    for earlier, later in itertools.pairwise(prompts):
        assert later[: len(earlier)] == earlier


@in_ways()
def test_a_run_has_a_cache_key_of_its_own_or_marks_for_the_cache(cast, model, way):
    script = model.script(run("true"))
    way.finish(cast, "Go", script)
    way.finish(cast, "Go", script)
    first, second, other = script.requests
    if way.api == "messages":
        marked = [second["system"][-1], second["messages"][0]["content"][-1], second["messages"][-1]["content"][-1]]
        assert all("cache_control" in block for block in marked)
        assert json.dumps(second).count("cache_control") == 3  # four are allowed
    else:
        assert first["prompt_cache_key"] == second["prompt_cache_key"] != other["prompt_cache_key"]


@in_ways()
@pytest.mark.parametrize(("write_price", "dollars"), [({}, 1.16), ({"cache_write": 20}, 1.31)])
def test_cache_reads_and_writes_are_priced_and_the_page_shows_the_share(cast, model, way, write_price, dollars):
    used = {"input_tokens": 100_000, "cached_tokens": 60_000, "cache_write_tokens": 20_000, "output_tokens": 13_000}
    script = model.script(Ended(say("Done."), **used))
    prices = {"input": 10, "cached_input": 1, "output": 50, "context_tokens": 452_000}
    cast.set("prices", model=script.name, **prices, **write_price)
    handle = way.finish(cast, "Go", script)
    assert cast.owner.get(f"/runs/{handle.id}/cost")["model_usd"] == pytest.approx(dollars)
    assert "60% of the input" in handle.page
    assert "25% full" in handle.page
