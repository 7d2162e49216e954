"""Codex's conversation, as Postgres keeps it for the next Codex process. Its items are those of the Responses API."""

from itertools import takewhile

from apps.core.text import shorten
from apps.runs.content import text_of
from apps.runs.models import CodexHistory, Item, ItemKind, Run, ToolCall
from apps.runs.selectors import model_calls_of
from apps.runs.writer import RunWriter
from apps.worker.harnesses.codex.connection import Json
from apps.worker.harnesses.codex.entries import is_preamble

RESTARTED = (
    "Codex was restarted. It has the conversation up to the model's last reply. The results of the calls in that "
    "reply, and its terminals' session ids, were lost. Nothing was run twice."
)
MAX_LISTED_CALLS = 20
MAX_RESULT_CHARS = 2000


def save(writer: RunWriter, items: list[Json]) -> None:
    run = writer.run
    history = CodexHistory.objects.defer("sealed_items").filter(turn_id=run.active_turn_id).first()
    if history is None:
        history = CodexHistory(run_id=run.id, turn_id=run.active_turn_id)
    history.items = [item for item in items if not is_preamble(item)]
    history.step = run.last_step
    writer.save(history)


def rewrite(writer: RunWriter, history: CodexHistory, items: list[Json]) -> None:
    """Its step stays, since that tells which calls were made after it."""
    history.items = items
    writer.save(history)


def latest(run: Run) -> CodexHistory | None:
    return CodexHistory.objects.filter(run=run).order_by("step").last()


def has_answered(run: Run) -> bool:
    """Return whether the model has given its final answer in the active turn."""
    history = latest(run)
    if history is None or history.turn_id != run.active_turn_id or not _ends_with_answer(history):
        return False
    texts = Item.objects.filter(run=run, step=history.step, kind=ItemKind.ASSISTANT)
    return any(item.content.phase == "final_answer" for item in texts)


def describe_what_was_lost(run: Run, history: CodexHistory) -> str:
    """Return a note for the model about what happened after `history` was stored, or "" if its turn ended in order."""
    later_calls = model_calls_of(run.id).filter(item__step__gte=history.step).order_by("item__position")
    count = later_calls.count()
    if not count:
        was_interrupted = history.turn_id == run.active_turn_id and not _ends_with_answer(history)
        return RESTARTED if was_interrupted else ""
    listed = [_describe_call(call) for call in later_calls[:MAX_LISTED_CALLS]]
    lines = [f"{RESTARTED} These calls were made since:", *listed]
    if count > len(listed):
        lines.append(f"- And {count - len(listed):,} more.")
    return "\n".join(lines)


def is_call(item: Json) -> bool:
    return item["type"].endswith("_call")


def _ends_with_answer(history: CodexHistory) -> bool:
    last_reply = list(takewhile(_is_from_model, reversed(history.items)))
    has_text = any(item.get("role") == "assistant" for item in last_reply)
    return has_text and not any(is_call(item) for item in last_reply)


def _is_from_model(item: Json) -> bool:
    return item.get("role") != "user" and not item["type"].endswith("_output")


def _describe_call(call: ToolCall) -> str:
    summary = call.action.summary if call.action else call.invocation.name
    return f"- {shorten(summary, 300)}\n{shorten(text_of(call.result), MAX_RESULT_CHARS)}"
