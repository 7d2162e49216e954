import json

from tests.support.model_server import Refuse, run, say

CONTEXT_CHARS = 4000 * 4


def is_summary_request(request):
    return "tools" not in request


def working_through(model, count, refusal_for):
    """Return a model that runs `count` wordy commands, and gives a summary whenever it is asked for one."""
    left = list(range(count))

    def reply(script):
        request = script.requests[-1]
        if refusal := refusal_for(request):
            return refusal
        if is_summary_request(request):
            return say(f"{len(left)} commands are left.")
        return run(f"echo step {left.pop(0)}; seq 800") if left else say("Done.")

    return model.script(*[reply] * (count * 4))


def size(request):
    return len(json.dumps(request["input"]).replace("\\n", " "))


def test_a_history_is_compacted_before_it_overflows_and_stays_so_in_the_next_turn(cast, model):
    script = working_through(model, 9, lambda _: None)
    cast.set("prices", model=script.name, input=1, output=1, context_tokens=4000)
    handle = cast.owner.finish("The task itself", script)
    assert handle.turn.status == "completed"
    assert handle.exit_codes == [0] * 9
    assert max(map(size, script.requests)) < CONTEXT_CHARS
    assert "step 0" in json.dumps(next(filter(is_summary_request, script.requests)))
    assert handle.session.usage.input_tokens == 100 * len(script.requests)
    before = script.requests[-1]["input"]
    handle.send("And now?").wait()
    after = script.requests[-1]["input"]
    assert after[: len(before)] == before
    assert before[0]["content"][0]["text"] == "The task itself"
    assert "commands are left" in script.notes[0]
    assert "step 0" not in json.dumps(after)
    assert "history was compacted" in handle.page
    assert "step 0" in handle.page


def test_a_context_of_unknown_size_is_found_by_its_refusal(cast, model):
    refusal = Refuse(400, "Too long.", "context_length_exceeded")
    script = working_through(model, 7, lambda request: refusal if size(request) > CONTEXT_CHARS else None)
    handle = cast.owner.finish("Go", script)
    assert handle.turn.status == "completed"
    assert handle.exit_codes == [0] * 7
    assert script.notes
