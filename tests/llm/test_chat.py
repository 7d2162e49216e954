import pytest

from apps.llm.chat import ChatExchange
from apps.llm.conversation import ModelError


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


def test_a_reply_cut_at_the_length_limit_is_an_error():
    with pytest.raises(ModelError) as raised:
        reply_to({"content": "Half"}, finish_reason="length")
    assert raised.value.code == "max_output_tokens"
