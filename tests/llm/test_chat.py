import pytest

from apps.llm.chat import ChatExchange
from apps.llm.conversation import Ending


def reply_to(*deltas, finish_reason="stop"):
    exchange = ChatExchange("origin")
    for delta in deltas:
        exchange.feed({"choices": [{"delta": delta}]})
    exchange.feed({"choices": [{"delta": {}, "finish_reason": finish_reason}]})
    return exchange.reply()


def test_calls_that_share_an_index_are_told_apart_and_arguments_may_be_an_object():
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": {"n": 1}}} for name in "ab"]
    outputs = reply_to(*({"tool_calls": [each]} for each in calls)).outputs.values()
    assert [(each.invocation.name, each.invocation.arguments) for each in outputs] == [
        ("a", '{"n": 1}'),
        ("b", '{"n": 1}'),
    ]


def test_a_stream_without_an_ending_is_not_a_reply():
    assert reply_to({"content": "Half"}, finish_reason=None) is None


@pytest.mark.parametrize(
    ("reason", "ending"),
    [
        ("STOP", Ending.WHOLE),
        ("length", Ending.LENGTH),
        ("content_filter: PROHIBITED_CONTENT", Ending.FILTERED),
        ("abort", Ending.ABORTED),
        ("a word that is new", Ending.ABORTED),
    ],
)
def test_a_reply_keeps_its_text_and_says_how_it_ended(reason, ending):
    reply = reply_to({"content": "Half"}, finish_reason=reason)
    assert (reply.text, reply.ending) == ("Half", ending)


def test_whole_calls_with_no_index_and_no_id_are_told_apart():
    calls = [{"id": "", "function": {"name": "look", "arguments": f'{{"n": {number}}}'}} for number in (1, 2)]
    assert [each.invocation.arguments for each in reply_to({"tool_calls": calls}).calls] == ['{"n": 1}', '{"n": 2}']


def test_content_may_be_a_list_with_thinking_in_it():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    reply = reply_to({"content": [thinking]}, {"content": [{"type": "text", "text": "Yes"}]}, {"content": "."})
    assert [(each.text, each.is_reasoning) for each in reply.outputs.values()] == [("Hm.", True), ("Yes.", False)]
