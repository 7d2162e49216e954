"""Turning Codex's request to its model into one of ours, and what came of it into a response for Codex."""

from itertools import takewhile

from apps.llm import sizes
from apps.llm.context import Context
from apps.llm.conversation import SUMMARIZED, Entry, Guidance, Json, Preamble, Request
from apps.llm.errors import CONTEXT_EXCEEDED, ModelError, Remedy
from apps.llm.reshaping import Omission, with_omissions
from apps.llm.responses import ResponsesExchange
from apps.runs.content import AgentConfig
from apps.runs.models import Item
from apps.worker.harnesses import compaction
from apps.worker.harnesses.codex.connection import ModelRequest
from apps.worker.harnesses.codex.entries import entries_of
from apps.worker.harnesses.outcomes import Outcome

FORWARDED_HEADER_PREFIXES = ("x-codex-", "x-openai-", "openai-beta", "originator", "session-id", "user-agent")
OVERRULED_FIELDS = ("input", "service_tier")  # the run pays for its own tier
# An overflow would end Codex's turn. This says that its context is full and its turn goes on, so it compacts.
FULL_CONTEXT: Json = {
    "output": [],
    "end_turn": False,
    "usage": {"input_tokens": 10**9, "output_tokens": 0, "total_tokens": 10**9},
}


def request_for(codex_request: ModelRequest, agent: AgentConfig, guidance: Item | None) -> Request:
    body = codex_request.body
    history = entries_of(body["input"])
    if codex_request.is_compaction:
        history.pop()  # Codex's own words to ask for a summary
    elif guidance:
        after_preamble = len(list(takewhile(lambda entry: isinstance(entry, Preamble), history)))
        history.insert(after_preamble, Guidance(guidance.content.parts, key=f"guidance.{guidance.step}"))
    headers = codex_request.headers
    return Request(
        agent,
        instructions="",
        tools=[],
        history=history,
        body={name: value for name, value in body.items() if name not in OVERRULED_FIELDS},
        headers={name: value for name, value in headers.items() if name.startswith(FORWARDED_HEADER_PREFIXES)},
    )


def output_for(outcome: Outcome) -> list[Json]:
    """Return the items that join Codex's conversation. It would run any call among them, even half of one."""
    if not outcome.is_in_history:
        return []
    if outcome.is_cut_off or not outcome.reply.response:  # the second, if it came by another protocol
        return _items_of(list(outcome.reply.outputs.values()))
    return outcome.reply.response["output"]


def response_for(outcome: Outcome) -> Json:
    usage = outcome.reply.usage
    total_tokens = usage.input_tokens + usage.output_tokens
    is_asked_again = not outcome.is_answer and not outcome.has_calls
    return {
        "id": outcome.reply.response.get("id") or "",
        "output": output_for(outcome),
        "end_turn": False if is_asked_again else None,
        # Codex ends its turn over a `usage` that lacks a field, so it doesn't get the server's own.
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": total_tokens,
        },
    }


def response_with_summary(summary: str) -> Json:
    text = f"{SUMMARIZED}\n\n{summary}"
    return {"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]}


def fit_for_next_turn(items: list[Json], context: Context, error: ModelError) -> list[Json]:
    """Return the stored conversation without what was blocked, and without a message that can never fit."""
    if error.remedy is not Remedy.BLOCK and error.code != CONTEXT_EXCEEDED:
        return items
    entries = context.as_sent(entries_of(items))
    if error.remedy is Remedy.BLOCK:
        return _items_of(entries)
    # Codex keeps the user's messages through a compaction, even those that overflow the context by themselves.
    messages = compaction.user_messages(entries)
    too_long = [each for each in messages if sizes.most_tokens_of([each]) > context.tokens * compaction.UNREAD_SHARE]
    return _items_of(with_omissions(entries, {message.key: Omission.TOO_LONG for message in too_long}))


def _items_of(entries: list[Entry]) -> list[Json]:
    return list(ResponsesExchange(origin="").input_items(entries))
