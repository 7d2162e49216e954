"""What a reply means for its turn: its calls run, it is the answer, the model is asked again, or the turn fails."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from apps.core.json_schema import UNCHECKABLE, mismatch
from apps.llm.conversation import NOTE_PREFIX, Ending, Entry, Json, Note, Reply, Request, Text, UserMessage
from apps.llm.errors import CONTEXT_EXCEEDED, SAFETY_POLICY, ModelError, Remedy
from apps.runs.content import text_of

ANSWER_NOW = "Now give your final answer, as only a JSON value that has the required JSON Schema."
SAY_SOMETHING = "Your last reply had no message and no valid tool call. Go on with the task, or give your answer."
MAX_REMARKS_IN_A_ROW = 20


@dataclass(frozen=True)
class Outcome:
    reply: Reply  # as it is stored
    has_calls: bool = False
    is_answer: bool = False
    is_cut_off: bool = False
    is_in_history: bool = True  # otherwise only people see it
    note: str = ""  # for the model, which is asked again
    error: ModelError | None = None


def outcome_of(reply: Reply, request: Request) -> Outcome:
    has_calls = bool(reply.calls) or (request.body is not None and _has_call_that_only_codex_knows(reply))
    is_empty = not reply.text and (reply.is_cut_off or not has_calls)
    if is_empty and reply.ending in (Ending.WHOLE, Ending.MORE_IS_COMING, Ending.ABORTED):
        return _of_empty_reply(reply, request)
    if reply.is_cut_off:
        # Only what its length limit cut is worth going on from.
        is_in_history = reply.ending is Ending.LENGTH
        return Outcome(_texts_of(reply), is_cut_off=True, is_in_history=is_in_history, error=error_of_cut(reply))
    if has_calls:
        return Outcome(reply, has_calls=True)
    if reply.ending is Ending.MORE_IS_COMING:
        return _of_remark(reply, request)
    if schema := request.agent.output_schema:
        return _of_structured_answer(reply, request, schema)
    return Outcome(reply, is_answer=True)


def is_last_request(request: Request) -> bool:
    """Return whether the work is done, and the model is asked only for its answer in the schema's form."""
    return _was_just_told(request.history, ANSWER_NOW)


def error_of_cut(reply: Reply) -> ModelError:
    if reply.ending is Ending.CONTEXT_FULL:
        return ModelError(CONTEXT_EXCEEDED, "The conversation doesn't fit the model's context.", Remedy.COMPACT)
    if reply.ending in (Ending.LENGTH, Ending.LENGTH_OR_CONTEXT):
        remedy = Remedy.FAIL if reply.ending is Ending.LENGTH else Remedy.COMPACT
        return ModelError("max_output_tokens", "The model's reply was cut off at its length limit.", remedy)
    if reply.ending is Ending.ABORTED:
        return ModelError("server_error", f"The model's server cut its reply off ({reply.reason}).")
    remedy = Remedy.BLOCK if reply.ending is Ending.REFUSED else Remedy.FAIL
    return ModelError(SAFETY_POLICY, f"The model's provider cut its reply off for safety ({reply.reason}).", remedy)


def _has_call_that_only_codex_knows(reply: Reply) -> bool:
    return any(item["type"].endswith("_call") for item in reply.response.get("output", []))


def _of_empty_reply(reply: Reply, request: Request) -> Outcome:
    outcome = Outcome(_texts_of(reply), is_cut_off=True, is_in_history=False)
    if not _was_just_told(request.history, SAY_SOMETHING):
        return replace(outcome, note=SAY_SOMETHING)
    if reply.is_cut_off:
        return replace(outcome, error=error_of_cut(reply))
    cause = "only reasoning" if any(each.text for each in _only_texts(reply).values()) else "nothing"
    return replace(outcome, error=ModelError("server_error", f"The model was asked twice, and replied with {cause}."))


def _of_remark(reply: Reply, request: Request) -> Outcome:
    latest = takewhile(lambda entry: isinstance(entry, Text | Note), reversed(request.history))
    count = sum(1 for entry in latest if isinstance(entry, Text) and not entry.is_reasoning)
    if count < MAX_REMARKS_IN_A_ROW:
        return Outcome(reply)
    message = f"The model said {count} times in a row that more is coming, and did nothing."
    return Outcome(reply, error=ModelError("server_error", message))


def _of_structured_answer(reply: Reply, request: Request, schema: Json) -> Outcome:
    """Check the answer ourselves, since some servers take a schema and ignore it."""
    answer = _without_code_fence(reply.text)
    problem = _why_not_of_schema(answer, schema)
    if not problem and answer == reply.text:
        return Outcome(reply, is_answer=True)
    if not problem:
        texts = _only_texts(reply)
        outputs = {
            slot: replace(text, text=answer) if text.text.strip() == reply.text else text
            for slot, text in texts.items()
        }
        return Outcome(replace(reply, outputs=dict(outputs)), is_answer=True)
    if not is_last_request(request):
        return Outcome(reply, note=ANSWER_NOW)
    return Outcome(reply, error=ModelError("server_error", f"The model's answer doesn't have its schema: {problem}."))


def _without_code_fence(text: str) -> str:
    if text.startswith("```") and text.endswith("```"):
        return text.removeprefix("```").removeprefix("json").removesuffix("```").strip()
    return text


def _why_not_of_schema(answer: str, schema: Json) -> str:
    try:
        problem = mismatch(schema, json.loads(answer))
    except (ValueError, RecursionError):
        return "it is not JSON"
    return "" if problem == UNCHECKABLE else problem


def _only_texts(reply: Reply) -> dict[int, Text]:
    return {slot: each for slot, each in reply.outputs.items() if isinstance(each, Text)}


def _texts_of(reply: Reply) -> Reply:
    """Drop a cut-off reply's calls, which may be halves, and what its provider would refuse to take back."""
    texts = {slot: Text(each.text, each.is_reasoning) for slot, each in _only_texts(reply).items() if each.text}
    return replace(reply, outputs=dict(texts))


def _was_just_told(history: Sequence[Entry], words: str) -> bool:
    """Return whether the words are among the notes at the history's end, with no message of the user's after them."""
    notes = takewhile(lambda entry: isinstance(entry, Note), reversed(history))
    return any(f"{NOTE_PREFIX}{words}" in text_of(note.parts) for note in notes if isinstance(note, UserMessage))
