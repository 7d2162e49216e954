"""Searching one run's messages, commands and whole stored output."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from apps.core.text import decode
from apps.dashboard.ansi import plain, split_lines
from apps.dashboard.steps import CALL_KINDS, shown_items
from apps.policy.actions import TOOL_KINDS
from apps.runs.content import text_of
from apps.runs.models import Item, Run, ToolCall
from apps.runs.output import stored_output

MAX_HITS = 50
CONTEXT_CHARS = 80


@dataclass(frozen=True)
class Hit:
    item_id: str
    where: str
    line: int | None  # in the output
    before: str
    match: str
    after: str


@dataclass(frozen=True)
class _SearchedText:
    where: str
    text: str
    is_output: bool = False


def search_run(run: Run, words: str) -> tuple[list[Hit], bool]:
    """Return the first hits, and whether there are more."""
    pattern = re.compile(re.escape(words), re.IGNORECASE)
    hits = list(itertools.islice(_hits_in_run(run, pattern), MAX_HITS + 1))
    return hits[:MAX_HITS], len(hits) > MAX_HITS


def _hits_in_run(run: Run, pattern: re.Pattern[str]) -> Iterator[Hit]:
    for item in shown_items(run).order_by("position"):
        for searched in _texts_of(item):
            if pattern.search(searched.text):  # so that a long output without a hit is never split into lines
                yield from _hits_in_text(item, searched, pattern)


def _hits_in_text(item: Item, searched: _SearchedText, pattern: re.Pattern[str]) -> Iterator[Hit]:
    for number, line in enumerate(split_lines(searched.text), start=1):
        if found := pattern.search(line):
            yield Hit(
                item_id=item.id,
                where=searched.where,
                line=number if searched.is_output else None,
                before=line[max(0, found.start() - CONTEXT_CHARS) : found.start()],
                match=found[0],
                after=line[found.end() : found.end() + CONTEXT_CHARS],
            )


def _texts_of(item: Item) -> Iterator[_SearchedText]:
    if item.kind not in CALL_KINDS:
        yield _SearchedText("message", item.text)
        return
    call = item.call
    action = call.action
    yield _SearchedText("call", _input_of(call))
    if action and action.kind in TOOL_KINDS:
        yield _SearchedText(call.invocation.name, text_of(call.result))
    elif call.output_bytes:
        where = action.summary if action else "output"
        yield _SearchedText(where, plain(decode(stored_output(call))), is_output=True)


def _input_of(call: ToolCall) -> str:
    action = call.action
    if action is None:
        return call.invocation.arguments
    return action.patch or action.chars or action.command or call.invocation.arguments
