"""What a run does when its server refuses a request, or a part of one."""

import base64
import re

import pytest

from apps.runs.models import Run
from tests.llm.ways import (
    CHAT,
    CODEX,
    MESSAGES,
    RESPONSES,
    answers,
    asks_for_summary,
    has_picture,
    in_ways,
    message_with_pictures,
    png,
    sent,
)
from tests.support.installation import eventually
from tests.support.model_server import Refuse, call, run, say, think
from tests.support.model_streams import Ended

NO_PICTURES = Refuse(500, "image input is not supported - hint: you may need to provide the mmproj")


def picky(model, refusal_for, *replies):
    """A model that plays its replies, but only to the requests that its server takes."""
    left = list(replies)

    def reply(script):
        return refusal_for(script.requests[-1]) or (left.pop(0) if left else say("Done."))

    return model.script(*[reply] * 60)


@in_ways()
def test_a_refused_picture_is_left_out_once_and_for_all_and_both_sides_are_told(cast, model, way):
    script = picky(model, lambda request: has_picture(request) and NO_PICTURES, run("true"))
    handle = way.finish(cast, message_with_pictures("What is this?", png()), script).send("And now?").wait()
    assert answers(handle) == ["Done.", "Done."]
    assert [has_picture(request) for request in script.requests] == [True, False, False, False]
    assert "What is this?" in sent(script.requests[-1])
    assert "Sandgate left a picture out here" in sent(script.requests[-1])
    assert handle.page.count("image input is not supported") == 1


@in_ways(RESPONSES, CHAT, MESSAGES)
def test_of_several_pictures_only_the_refused_one_is_left_out(cast, model, way):
    pictures = [png("red"), png("green"), png("blue")]
    red, green, blue = (base64.b64encode(picture).decode() for picture in pictures)
    script = picky(model, lambda request: green in sent(request) and Refuse(400, "image exceeds 5 MB maximum"))
    assert answers(way.finish(cast, message_with_pictures("Look", *pictures), script)) == ["Done."]
    assert [each in sent(script.requests[-1]) for each in (red, green, blue)] == [True, False, True]


@in_ways(RESPONSES, CODEX)
def test_a_picture_is_kept_when_leaving_it_out_did_not_help(cast, model, way):
    script = model.script(Refuse(400, "Not today."), Refuse(400, "Not today."))
    handle = way.finish(cast, message_with_pictures("Look", png()), script)
    assert "Not today." in handle.turn.error.message
    assert answers(handle.send("Again").wait()) == ["Done."]
    assert [has_picture(request) for request in script.requests] == [True, False, True]


@in_ways(RESPONSES, MESSAGES, CODEX)
def test_reasoning_that_the_server_can_not_read_is_left_out(cast, model, way):
    refusal = Refuse(400, "The encrypted content could not be verified.", "invalid_encrypted_content")
    first = run("true")
    script = picky(model, lambda request: "of-another" in sent(request) and refusal, [think("Hm", "of-another"), first])
    handle = way.finish(cast, "Go", script)
    assert answers(handle) == ["Done."]
    assert first["call_id"] in sent(script.requests[-1])
    assert first["id"] not in sent(script.requests[-1])  # OpenAI would ask for the reasoning that goes with it
    assert "left out the model's earlier reasoning" in handle.page


def roles_of(request):
    if "messages" in request:
        return [message["role"] for message in request["messages"]]
    return [item.get("role") or ("tool" if "output" in item else "assistant") for item in request["input"]]


@in_ways(RESPONSES, CHAT, CODEX)
def test_a_template_that_needs_alternating_roles_gets_them(cast, model, way):
    def refusal_for(request):
        pairs = set(zip(roles_of(request), roles_of(request)[1:], strict=False))
        return pairs & {("user", "user"), ("tool", "user")} and Refuse(500, "conversation roles must alternate")

    script = picky(model, refusal_for, Refuse(401), run("true"), Refuse(401))
    handle = way.finish(cast, "First", script).send("Second").wait().send("Third").wait()
    assert answers(handle) == ["Done."]
    assert all(word in sent(script.requests[-1]) for word in ("First", "Second", "Third"))


@in_ways()
def test_a_result_that_is_refused_without_a_reason_fails_one_turn_and_not_the_next(cast, model, way):
    script = picky(model, lambda request: "poison42" in sent(request) and Refuse(400, "No."), run("echo poison$((42))"))
    handle = way.finish(cast, "The task", script)
    assert "answered 400: No." in handle.turn.error.message
    assert answers(handle.send("Go on").wait()) == ["Done."]
    assert "The task" in sent(script.requests[-1])
    assert "Sandgate left out a message or a result" in handle.page


@in_ways(CHAT, CODEX)
def test_calls_in_a_form_that_the_server_refuses_are_retold_as_text(cast, model, way):
    refusal = Refuse(400, "No.")
    first = call("exec_command", {"cmd": "echo kept$((1))"}, call_id="odd-id")
    script = picky(model, lambda request: "odd-id" in sent(request) and refusal, first)
    handle = way.finish(cast, "Go", script).send("Go on").wait()
    assert answers(handle) == ["Done."]
    assert "kept1" in sent(script.requests[-1])


@in_ways(RESPONSES, CODEX)
@pytest.mark.parametrize(
    ("label", "code"),
    [("misalignment_policy_violation",) * 2, ("cyber_policy",) * 2, ("bio_policy", "cyber_policy")],
)
def test_what_the_provider_blocks_is_final_shown_audited_and_never_sent_again(cast, model, way, label, code):
    blocked = Ended(run("touch ran"), error={"code": label, "message": "This was stopped."})
    script = model.script(run("echo blocked$((42))"), blocked)
    handle = way.finish(cast, "The task", script)
    assert handle.turn.error.code == code
    assert len(script.requests) == 2
    assert len(handle.calls) == 1
    assert f"blocked the request for safety ({label}): This was stopped." in handle.page
    assert [entry["action"] for entry in cast.audit(handle)].count("model.blocked") == 1
    assert "Retry the turn" not in handle.page
    assert cast.owner.post(f"/runs/{handle.id}/retry").status_code == 409

    assert answers(handle.send("Something else").wait()) == ["Done."]
    assert "The task" in sent(script.requests[-1])
    assert "blocked42" not in sent(script.requests[-1])


@in_ways(RESPONSES, CODEX)
def test_a_blocked_message_stays_out_of_a_fork_and_of_another_models_requests(cast, model, way):
    second = model.script()
    handle = way.finish(cast, "The blocked words", model.script(Refuse(400, "No", "cyber_policy")))
    cast.owner.sessions.update(handle.id, agent={"model": second.name})
    fork_id = cast.owner.post(f"/runs/{handle.id}/fork", turn_id=handle.turn.id).json()["id"]
    for each in (handle, type(handle)(cast.owner, fork_id)):
        each.send("Other words").wait()
    assert len(second.requests) == 2
    assert not any("The blocked words" in sent(request) for request in second.requests)


@in_ways(RESPONSES, CODEX)
def test_a_used_up_quota_in_a_stream_is_final_and_what_it_used_is_counted(cast, model, way):
    script = model.script(Ended(error={"code": "project_spend_limit_exceeded", "message": "Spent."}, input_tokens=70))
    handle = way.finish(cast, "Go", script)
    assert (handle.turn.error.code, len(script.requests)) == ("project_spend_limit_exceeded", 1)
    assert handle.turn.usage.input_tokens == 70


@in_ways(RESPONSES, CODEX)
def test_a_long_wait_is_shown_does_not_count_as_silence_and_can_be_cancelled(cast, model, way):
    script = model.script(Ended(error={"code": "rate_limit_exceeded", "message": "Please try again in 5m0s."}))
    handle = way.start(cast, "Go", script)
    eventually(lambda: "Sandgate asks again in 5 minutes." in handle.page)
    row = Run.objects.get(id=handle.id)
    assert (row.model_heard_at - row.state_since).total_seconds() > 290
    assert (handle.state, len(script.requests)) == ("running", 1)
    assert handle.cancel().wait().turn.status == "cancelled"


@in_ways()
def test_a_busy_server_is_asked_again_for_as_long_as_it_says_so(cast, model, way):
    script = model.script(Refuse(429, "Slow down.", headers={"retry-after-ms": "900"}))
    assert answers(way.finish(cast, "Go", script)) == ["Done."]
    assert script.asked_at[1] - script.asked_at[0] >= 0.9


def test_a_wait_past_the_limit_fails_at_once(cast, model):
    script = model.script(Refuse(429, "Please try again in 3h2m."))
    error = cast.owner.finish("Go", script).turn.error
    assert error.code == "rate_limit_exceeded"
    assert "Please try again in 3h2m (that would mean waiting for over 30 minutes)" in error.message


@in_ways()
@pytest.mark.parametrize("body", [[{"error": {"message": "Not so."}}], {"detail": "Not so."}, b"Not so."])
def test_a_failed_turn_has_the_servers_words(cast, model, way, body):
    assert "answered 400: Not so." in way.finish(cast, "Go", model.script(Refuse(400, body=body))).turn.error.message


@in_ways(CHAT, MESSAGES)
def test_an_error_or_a_page_that_comes_with_200_is_named(cast, model, way):
    script = model.script(Refuse(200, "No such deployment.", "model_not_found"), Refuse(200, body=b"<p>Welcome</p>"))
    handle = way.finish(cast, "Go", script)
    assert "No such deployment" in handle.turn.error.message
    assert "Check its base URL" in handle.send("Again").wait().turn.error.message


@in_ways(RESPONSES, CHAT, CODEX)
def test_a_field_that_the_server_does_not_know_is_dropped_for_the_whole_run(cast, model, way):
    refusal = Refuse(422, body={"detail": [{"loc": ["body", "prompt_cache_key"], "msg": "Extra inputs are forbidden"}]})
    script = picky(model, lambda request: "prompt_cache_key" in request and refusal)
    way.finish(cast, "Go", script).send("Again").wait()
    assert ["prompt_cache_key" in request for request in script.requests] == [True, False, False]


@in_ways(RESPONSES, CODEX)
def test_a_model_that_can_not_give_encrypted_reasoning_is_not_asked_for_it(cast, model, way):
    body = {"error": {"message": "Encrypted content is not supported with this model.", "param": "include"}}
    script = picky(model, lambda request: "include" in request and Refuse(400, body=body), run("true"))
    assert answers(way.finish(cast, "Go", script)) == ["Done."]


@in_ways(CHAT)
def test_a_refused_setting_that_changes_the_answers_is_named(cast, model, way):
    script = picky(model, lambda request: "reasoning_effort" in request and Refuse(400, "No reasoning_effort here"))
    handle = way.finish(cast, "Go", script, agent={"reasoning": {"effort": "high"}})
    assert "no longer sends the setting 'reasoning_effort'" in handle.page


BLOCK = Refuse(400, "No", "cyber_policy")
OVERFLOW = Refuse(400, "Too long", "context_length_exceeded")


@in_ways(RESPONSES, CODEX)
def test_after_a_second_block_the_models_own_calls_are_left_out_too(cast, model, way):
    script = picky(model, lambda request: "the-cause" in sent(request) and BLOCK, run("true the-cause"))
    handle = way.finish(cast, "The task", script).send("Second").wait().send("Third").wait()
    assert answers(handle) == ["Done."]
    assert "The task" in sent(script.requests[-1])


@in_ways(RESPONSES, CODEX)
def test_a_blocked_request_for_a_summary_is_not_made_again(cast, model, way):
    script = model.script(run("echo older$((1))"), run("true"), OVERFLOW, BLOCK)
    handle = way.finish(cast, "The task", script)
    assert (handle.turn.error.code, asks_for_summary(script.requests[-1])) == ("cyber_policy", True)
    assert answers(handle.send("Next").wait()) == ["Done."]
    assert "The task" in sent(script.requests[-1])
    assert "older1" not in sent(script.requests[-1])


@in_ways(RESPONSES, CODEX)
def test_a_block_just_after_a_compaction_leaves_out_the_summary_and_keeps_the_task(cast, model, way):
    script = model.script(run("true"), OVERFLOW, say("The blocked summary."), BLOCK)
    assert answers(way.finish(cast, "The task", script).send("Next").wait()) == ["Done."]
    assert "The task" in sent(script.requests[-1])
    assert "The blocked summary." not in sent(script.requests[-1])


@in_ways(CHAT, CODEX)
def test_ids_that_another_provider_gave_its_calls_are_rewritten_for_mistral(cast, model, way):
    def refusal_for(request):
        ids = re.findall(r'"(?:tool_)?call_id": "(.*?)"', sent(request))
        is_plain = all(re.fullmatch(r"[a-zA-Z0-9]{9}", each) for each in ids)
        return not is_plain and Refuse(400, "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.")

    script = picky(model, refusal_for, run("echo kept$((1))"))
    assert answers(way.finish(cast, "Go", script)) == ["Done."]
    assert "kept1" in script.results[0]
