"""Codex's conversation, as Postgres keeps it for the next Codex process."""

from itertools import takewhile

from apps.core.text import shorten
from apps.runs.content import text_of
from apps.runs.models import CodexHistory, Run, ToolCall
from apps.runs.selectors import model_calls_of
from apps.runs.writer import RunWriter
from apps.worker.harnesses.codex.connection import Json

# Each new thread begins with its own.
PREAMBLES = ("<environment_context>", "# AGENTS.md instructions")
RESTARTED = (
    "Codex was restarted. It has the conversation up to the model's last reply. The results of the calls in that "
    "reply, and its terminals' session ids, were lost. Nothing was run twice."
)
MAX_TOLD_CALLS, MAX_RESULT_CHARS = 20, 2000


def save(writer: RunWriter, items: list[Json]) -> None:
    run = writer.run
    history = CodexHistory.objects.defer("sealed_items").filter(turn_id=run.active_turn_id).first()
    history = history or CodexHistory(run_id=run.id, turn_id=run.active_turn_id)
    history.items, history.step = list(filter(_is_conversation, items)), run.last_step
    writer.save(history)


def latest(run: Run) -> CodexHistory | None:
    return CodexHistory.objects.filter(run=run).order_by("step").last()


def has_answered(run: Run) -> bool:
    history = latest(run)
    return history is not None and history.turn_id == run.active_turn_id and _ends_with_answer(history)


def what_was_lost(run: Run, history: CodexHistory) -> str:
    """Empty if its last turn had ended in order."""
    calls = model_calls_of(run.id).filter(item__step__gte=history.step).order_by("item__position")
    if not (count := calls.count()) and (history.turn_id != run.active_turn_id or _ends_with_answer(history)):
        return ""
    told = [f"- {_summary(call)}\n{shorten(text_of(call.result), MAX_RESULT_CHARS)}" for call in calls[:MAX_TOLD_CALLS]]
    told += [f"- And {count - len(told):,} more."] * (count > len(told))
    return "\n".join([RESTARTED + " These calls were made since:" * bool(count), *told])


def _ends_with_answer(history: CodexHistory) -> bool:
    reply = list(
        takewhile(lambda item: item.get("role") != "user" and not item["type"].endswith("_output"), history.items[::-1])
    )
    return any(item.get("role") == "assistant" for item in reply) and not any(
        item["type"].endswith("_call") for item in reply
    )


def _summary(call: ToolCall) -> str:
    return shorten(call.action.summary if call.action else call.invocation.name, 300)


def _is_conversation(item: Json) -> bool:
    if item.get("role") != "user":
        return item.get("role") not in ("developer", "system")
    return not all(str(part.get("text", "")).startswith(PREAMBLES) for part in item["content"])
