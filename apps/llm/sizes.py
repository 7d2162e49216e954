"""Estimating how many tokens a request has, without the model's tokenizer."""

import json
import re
from collections.abc import Iterable

from apps.llm.conversation import Call, CallResult, Entry, Preamble, Request, UserMessage

PROSE_CHARS_PER_TOKEN = 4
PICTURE_TOKENS = 1500
ENTRY_TOKENS = 8  # for what surrounds an entry in a request
# Most tokenizers have a token for a short word, and some have one for each digit. So a column of numbers or a hash
# takes four times the tokens that prose of its length does.
LIKELY_TOKEN = re.compile(r"[A-Z]?[a-z]{1,7}|[A-Z]{1,2}|[ \t]{2,8}|([-=_*#.~])\1{1,7}|[^ ]")


def tokens_in(text: str) -> int:
    return sum(1 for _ in LIKELY_TOKEN.finditer(text))


def tokens_of(entries: Iterable[Entry]) -> int:
    total = 0
    for entry in entries:
        total += ENTRY_TOKENS + tokens_in(_text_in(entry))
        if isinstance(entry, UserMessage | CallResult):
            total += PICTURE_TOKENS * sum(1 for part in entry.parts if part.image_url)
    return total


def most_tokens_of(entries: Iterable[Entry]) -> int:
    """Return a size that no tokenizer exceeds, since none has less than a byte in a token."""
    return sum(max(tokens_of([entry]), ENTRY_TOKENS + len(_text_in(entry).encode())) for entry in entries)


def least_tokens_of(entries: Iterable[Entry]) -> int:
    """Return the size that the entries would have as plain prose. This is quick, even for a long history."""
    return sum(len(_text_in(entry)) for entry in entries) // PROSE_CHARS_PER_TOKEN


def fixed_tokens_of(request: Request) -> int:
    """Return the size of what every request of a run has: its instructions and its tools."""
    tools = request.body.get("tools", []) if request.body else [tool.model_dump() for tool in request.tools]
    return (len(request.instructions) + len(json.dumps(tools))) // PROSE_CHARS_PER_TOKEN


def _text_in(entry: Entry) -> str:
    if isinstance(entry, UserMessage | CallResult):
        return "\n".join(part.text for part in entry.parts if part.text)
    if isinstance(entry, Preamble) and not entry.text:
        return json.dumps(entry.raw)
    return entry.invocation.arguments if isinstance(entry, Call) else entry.text
