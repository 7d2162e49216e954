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
from apps.runs.models import Item, Run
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


def search_run(run: Run, words: str) -> tuple[list[Hit], bool]:
    """The first hits, and whether there are more."""
    hits = list(itertools.islice(_hits(run, re.compile(re.escape(words), re.IGNORECASE)), MAX_HITS + 1))
    return hits[:MAX_HITS], len(hits) > MAX_HITS


def _hits(run: Run, pattern: re.Pattern[str]) -> Iterator[Hit]:
    for item in shown_items(run).order_by("position"):
        for where, text, is_output in _texts(item):
            if not pattern.search(text):
                continue
            for number, line in enumerate(split_lines(text), start=1):
                if found := pattern.search(line):
                    before = line[max(0, found.start() - CONTEXT_CHARS) : found.start()]
                    after = line[found.end() : found.end() + CONTEXT_CHARS]
                    yield Hit(item.id, where, number if is_output else None, before, found[0], after)


def _texts(item: Item) -> Iterator[tuple[str, str, bool]]:
    if item.kind not in CALL_KINDS:
        yield "message", item.text, False
        return
    call, action = item.call, item.call.action
    yield ("call", (action and (action.patch or action.chars or action.command)) or call.invocation.arguments, False)
    if action and action.kind in TOOL_KINDS:
        yield call.invocation.name, text_of(call.result), False
    elif call.output_bytes:
        yield action.summary if action else "output", plain(decode(stored_output(call))), True
