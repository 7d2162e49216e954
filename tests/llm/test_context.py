"""A context's size is learned and kept, and a conversation that outgrows it is compacted."""

import json

from apps.audit.log import SYSTEM
from apps.llm.connecting import list_model
from apps.runs.models import Run
from tests.llm.ways import CHAT, CODEX, RESPONSES, answers, asks_for_summary, cut_off, in_ways, sent
from tests.support.installation import eventually
from tests.support.model_server import Refuse, Stall, run, say
from tests.support.model_streams import Ended

CONTEXT = 20_000
OVERFLOW = Refuse(400, body={"error": {"message": "Too large.", "type": "exceed_context_size_error", "n_ctx": CONTEXT}})


def tokens(request):
    return len(json.dumps(request)) // 4


def working(model, count, when_too_large):
    """Runs `count` wordy commands in a context of CONTEXT tokens, and reports what each request used."""
    left = list(range(count))

    def reply(script):
        request = script.requests[-1]
        if tokens(request) > CONTEXT:
            return when_too_large
        if asks_for_summary(request):
            return say("A summary.")
        output = run(f"echo step {left.pop(0)}; yes some plain words | head -900") if left else say("Done.")
        return Ended(output, input_tokens=tokens(request))

    return model.script(*[reply] * 100)


def overflows(script):
    return sum(tokens(request) > CONTEXT for request in script.requests)


@in_ways()
def test_an_overflow_compacts_and_the_size_is_kept_for_this_run_and_the_next(cast, model, way):
    script = working(model, 12, OVERFLOW)
    list_model(project=cast.project, row=cast.project.endpoints.get(), name=script.name, actor=SYSTEM)
    handle = way.finish(cast, "The task itself", script)
    assert (answers(handle), handle.exit_codes) == (["Done."], [0] * 12)
    assert overflows(script) == 1
    assert sum(map(asks_for_summary, script.requests)) > 1
    assert "The task itself" in sent(script.requests[-1])
    assert cast.project.listed_models.get().context_tokens == CONTEXT
    assert "of 20,000 tokens" in handle.page


@in_ways()
def test_a_size_that_the_server_states_is_never_overflowed(cast, model, way):
    script = working(model, 12, OVERFLOW)
    script.listing = {"owned_by": "llamacpp", "meta": {"n_ctx": CONTEXT}}
    assert way.finish(cast, "Go", script).exit_codes == [0] * 12
    assert overflows(script) == 0


@in_ways()
def test_a_server_that_drops_messages_in_silence_is_noticed_and_its_reply_is_not_used(cast, model, way):
    script = working(model, 8, Ended([say("What was the task?"), run("touch lost")], input_tokens=CONTEXT // 2))
    handle = way.finish(cast, "The task itself", script)
    assert (answers(handle), handle.exit_codes) == (["Done."], [0] * 8)
    assert "dropped a part of the conversation" in handle.page
    assert "The task itself" in sent(script.requests[-1])
    assert "What was the task?" not in sent(script.requests[-1])


@in_ways(CHAT, CODEX)
def test_a_reply_that_is_cut_off_by_a_full_context_compacts(cast, model, way):
    full = Ended(say("Half"), "length", input_tokens=CONTEXT - 50, output_tokens=50)
    script = model.script(run("true"), full, say("A summary."))
    script.listing = {"max_model_len": CONTEXT}
    handle = way.finish(cast, "Go", script)
    assert (answers(handle), cut_off(handle)) == (["Done."], ["Half"])
    assert asks_for_summary(script.requests[2])


@in_ways(RESPONSES, CODEX)
def test_a_message_that_can_never_fit_fails_one_turn_and_not_the_next(cast, model, way):
    script = working(model, 0, OVERFLOW)
    handle = way.finish(cast, "so many words " * 8000, script)
    assert handle.turn.error.code == "context_length_exceeded"
    assert answers(handle.send("A short one").wait()) == ["Done."]
    assert "A short one" in sent(script.requests[-1])


@in_ways(RESPONSES, CODEX)
def test_a_message_that_is_far_larger_than_it_seems_does_not_end_the_run_for_good(cast, model, way):
    def reply(script):
        request = script.requests[-1]
        if asks_for_summary(request):
            return say("A summary.")
        return OVERFLOW if "seeming" in sent(request) else say("Done.")

    script = model.script(*[reply] * 30)
    handle = way.finish(cast, "Hello", script).send("seeming " * 1500).wait().send("A short one").wait()
    assert handle.turn.status == "completed"
    assert "A short one" in sent(script.requests[-1])


@in_ways(RESPONSES, CODEX)
def test_a_run_goes_on_when_the_model_gives_no_summary(cast, model, way):
    script = model.script(run("echo found$((1))"), OVERFLOW, Ended(say("Half a summ"), "length"))
    assert answers(way.finish(cast, "Go", script)) == ["Done."]
    assert "found1" in sent(script.requests[-1])
    assert "Half a summ" not in sent(script.requests[-1])


@in_ways(CHAT, CODEX)
def test_a_context_that_is_too_small_is_refused_with_the_fix_until_it_is_mended(cast, model, way):
    script = model.script()
    script.listing = {"max_model_len": 4096}
    handle = way.finish(cast, "Go", script)
    assert "Its context is 4,096 tokens" in handle.turn.error.message
    assert "--max-model-len" in handle.turn.error.message
    assert script.requests == []
    script.listing = {"max_model_len": 32768}
    assert answers(handle.send("Again").wait()) == ["Done."]


@in_ways(CODEX)
def test_codex_hears_of_the_calls_that_ran_before_a_compaction_that_failed(cast, model, way):
    script = model.script(Ended(run("echo ran$((1))"), input_tokens=CONTEXT - 1000), Refuse(401))
    script.listing = {"max_model_len": CONTEXT}
    handle = way.finish(cast, "Go", script)
    assert asks_for_summary(script.requests[1])
    assert answers(handle.send("Go on").wait()) == ["Done."]
    assert "ran1" in sent(script.requests[-1])


@in_ways(RESPONSES, CODEX)
def test_a_summary_that_is_cancelled_is_paid_for(cast, model, way):
    stall = Stall("A summary")
    script = model.script(run("true"), OVERFLOW, stall)
    cast.set("prices", model=script.name, input=100, output=100)
    handle = way.start(cast, "Go", script)
    eventually(lambda: len(script.requests) == 3)
    before = cast.owner.get(f"/runs/{handle.id}/cost")["total_usd"]
    handle.cancel()
    assert eventually(lambda: cast.owner.get(f"/runs/{handle.id}/cost")["total_usd"] > before)
    stall.go.set()


@in_ways(RESPONSES, CODEX)
def test_a_follow_up_that_is_too_long_fails_its_turn_and_is_never_summarized(cast, model, way):
    script = working(model, 0, OVERFLOW)
    script.listing = {"max_model_len": CONTEXT}
    handle = way.finish(cast, "Hello", script).send("so many words " * 8000).wait()
    assert "A message is too long" in handle.turn.error.message
    assert len(script.requests) == 1
    assert handle.send("A short one").wait().turn.status == "completed"
    assert "too long for your context" in sent(script.requests[-1])


@in_ways(RESPONSES)
def test_a_size_that_is_only_guessed_is_neither_shown_nor_taken_from_a_short_reply(cast, model, way):
    cut = Ended(say("Half"), "length", input_tokens=14_000, output_tokens=256)
    overflow = Refuse(400, "Too long.", "context_length_exceeded")
    done = Ended(say("Done."), input_tokens=15_100)
    script = model.script(cut, Ended(run("true"), input_tokens=15_000), overflow, say("A summary."), done)
    handle = way.finish(cast, "Go", script)
    assert handle.turn.error.code == "max_output_tokens"
    assert "guessed_tokens" not in Run.objects.get(id=handle.id).model_memory
    assert answers(handle.send("Go on").wait()) == ["Done."]
    assert "of a size that is not known" in handle.page
