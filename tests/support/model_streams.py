"""A scripted reply as the events of each protocol. tests/llm/test_stand_ins.py checks them against the SDKs' types."""

from dataclasses import dataclass, field

INPUT_TOKENS = 100
OUTPUT_TOKENS = 10
# Each protocol's word for an ending
CHAT_REASONS = {"length": "length", "filter": "content_filter", "abort": "abort"}
RESPONSES_REASONS = {"length": "max_output_tokens", "filter": "content_filter", "abort": "max_messages"}
MESSAGES_REASONS = {"length": "max_tokens", "filter": "refusal", "abort": "schema_enforcement_failed"}


@dataclass
class Ended:
    """An output or a list of them, with how the reply ends and what it used."""

    outputs: object = field(default_factory=list)
    ending: str = ""  # "length", "filter", "abort", or "more"
    error: dict | None = None  # which breaks off the stream
    input_tokens: int = INPUT_TOKENS
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = OUTPUT_TOKENS
    chat_deltas: list = field(default_factory=list)  # a provider's own additions, which come first

    @property
    def items(self):
        return self.outputs if isinstance(self.outputs, list) else [self.outputs]


def events_for(path, reply):
    if path.endswith("/chat/completions"):
        return list(_chat_events(reply))
    if path.endswith("/messages"):
        return list(_messages_events(reply))
    return list(_responses_events(reply))


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _responses_events(reply):
    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": 0, **fields}

    response = {"id": "resp_1", "object": "response", "created_at": 0, "model": "m", "output": []}
    response |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    yield event("created", response=response)
    for index, item in enumerate(reply.items):
        place = {"output_index": index, "item_id": item["id"]}
        yield event("output_item.added", output_index=index, item=item)
        for half in _halves(item["content"][0]["text"]) if item.get("content") else ():
            yield event("output_text.delta", **place, content_index=0, logprobs=[], delta=half)
        for half in _halves(item["summary"][0]["text"]) if item.get("summary") else ():
            yield event("reasoning_summary_text.delta", **place, summary_index=0, delta=half)
        yield event("output_item.done", output_index=index, item=item)
    usage = {
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": reply.cache_write_tokens},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    response = response | {"output": reply.items, "usage": usage}
    if reply.error:
        yield event("failed", response=response | {"error": reply.error})
    elif reply.ending in RESPONSES_REASONS:
        yield event(
            "incomplete", response=response | {"incomplete_details": {"reason": RESPONSES_REASONS[reply.ending]}}
        )
    else:
        yield event("completed", response=response | ({"end_turn": False} if reply.ending == "more" else {}))


def _chat_events(reply):
    chunk = {"id": "chat_1", "object": "chat.completion.chunk", "created": 0, "model": "m"}

    def event(finish_reason=None, **delta):
        return chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield from (event(**delta) for delta in reply.chat_deltas)
    calls = [item for item in reply.items if item["type"] == "function_call"]
    for item in reply.items:
        if item["type"] == "reasoning":
            yield event(reasoning_content=item["summary"][0]["text"])
        elif item["type"] == "message":
            yield from (event(content=half) for half in _halves(item["content"][0]["text"]))
    for index, item in enumerate(calls):
        extra = {"extra_content": item["extra_content"]} if "extra_content" in item else {}
        yield event(tool_calls=[{"index": index, "id": item["call_id"], "function": {"name": item["name"]}, **extra}])
        for half in _halves(item["arguments"]):
            yield event(tool_calls=[{"index": index, "function": {"arguments": half}}])
    if reply.error:
        yield {"error": reply.error}
        return
    yield event(CHAT_REASONS.get(reply.ending, "tool_calls" if calls else "stop"))
    usage = {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": reply.cache_write_tokens},
    }
    yield chunk | {"choices": [], "usage": usage}
    yield "[DONE]"


def _messages_events(reply):
    usage = {
        "input_tokens": reply.input_tokens - reply.cached_tokens - reply.cache_write_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "cache_creation_input_tokens": reply.cache_write_tokens,
        "output_tokens": 1,
    }
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    for index, item in enumerate(reply.items):
        block, deltas = _block_of(item)
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    if reply.error:
        yield {"type": "error", "error": reply.error}
        return
    has_calls = any(item["type"] == "function_call" for item in reply.items)
    whole_reason = "pause_turn" if reply.ending == "more" else "tool_use" if has_calls else "end_turn"
    stop = {"stop_reason": MESSAGES_REASONS.get(reply.ending, whole_reason)}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": reply.output_tokens}}
    yield {"type": "message_stop"}


def _block_of(item):
    if item["type"] == "message":
        deltas = [{"type": "text_delta", "text": half} for half in _halves(item["content"][0]["text"])]
        return {"type": "text", "text": ""}, deltas
    if item["type"] == "function_call":
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(item["arguments"])]
        return {"type": "tool_use", "id": item["call_id"], "name": item["name"], "input": {}}, deltas
    thinking = item["summary"][0]["text"]
    if not thinking:
        return {"type": "redacted_thinking", "data": item["encrypted_content"]}, []
    deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(thinking)]
    signature = {"type": "signature_delta", "signature": item["encrypted_content"]}
    return {"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signature]
