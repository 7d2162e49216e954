"""Noting the row that a hit is in, and which parts of that row hold the value.

A row's parts go to different places: a command's output is stored whole, and the model gets only some of it. So
"Where did it go?" needs to know the parts, to tell what was sent from what was only near it.
"""

from collections.abc import Callable, Iterable, Iterator

from django.db.models import Model

from apps.approvals.models import Approval, Evidence
from apps.approvals.shapes import REVIEWED_MESSAGE_CHARS, Change, RefContents
from apps.compliance.search.results import Found, MatchKind, Result, RowPart
from apps.core.text import decode, shorten
from apps.egress.models import Connection, RequestRecord
from apps.policy.actions import Action
from apps.runs.models import Item, ItemKind, Run, ToolCall
from apps.runs.output import stored_output


def stored_in(results: Iterable[Result], row_id: str, *parts: RowPart) -> Iterator[Result]:
    """Note the row that stores the file or the stream."""
    for result in results:
        if isinstance(result, Found):
            result = result.model_copy(update={"row_id": row_id, "parts": list(parts)})
        yield result


def in_row(results: Iterable[Result], row: Model, search: Callable[[object], Iterable[Result]]) -> Iterator[Result]:
    """Note the row and its parts. Only a row that has a hit is searched a second time, a part at a time."""
    hits = []
    for result in results:
        if isinstance(result, Found):
            hits.append(result)
        else:
            yield result
    if not hits:
        return
    values_by_part = {part: _values_in(search(content)) for part, content in _parts_of(row).items()}
    for found in hits:
        parts = [part for part, values in values_by_part.items() if found.value_index in values]
        yield found.model_copy(update={"row_id": row.pk, "parts": parts})


def _values_in(results: Iterable[Result]) -> set[int | None]:
    return {each.value_index for each in results if isinstance(each, Found) and each.kind != MatchKind.INSIDE_WORD}


def _parts_of(row: Model) -> dict[RowPart, object]:
    if isinstance(row, Run):
        return {
            RowPart.INSTRUCTIONS: [row.agent.instructions, row.agent.tools],
            RowPart.AGENT: row.agent,
            RowPart.ENVIRONMENT: row.environment,
        }
    if isinstance(row, ToolCall):
        return {
            RowPart.ARGUMENTS: row.invocation.arguments,
            RowPart.OUTPUT: decode(stored_output(row)),
            RowPart.RESULT: row.result,
        }
    if isinstance(row, Item) and row.kind == ItemKind.USER:
        return {RowPart.REVIEWED: shorten(row.text, REVIEWED_MESSAGE_CHARS)}
    if isinstance(row, Approval):
        return {RowPart.REVIEWED: [row.action, row.because], RowPart.SENT: _sent_by(row.action)}
    if isinstance(row, Evidence):
        trial_run = row.rehearsal and [row.rehearsal.output, [change.path for change in row.rehearsal.changes]]
        return {
            RowPart.REVIEWED: [row.files.texts, trial_run],
            RowPart.SENT: [row.files.request, [_added_by(ref) for ref in row.files.pushed]],
        }
    if isinstance(row, RequestRecord):
        return {RowPart.SENT: _sent_by(row.action)}
    if isinstance(row, Connection):
        return {RowPart.SENT: row.details.host}
    return {}


def _sent_by(action: Action) -> list[object]:
    return [action.host, action.path, action.refs, action.push_options, action.title, action.body]


def _added_by(ref: RefContents) -> list[object]:
    """Return what a push sends. It doesn't send the lines that it removes, or the commits that it drops."""
    added: list[object] = [ref.tag_message, *map(_kept_by, ref.changes)]
    for commit in ref.commits:
        added += [commit.author, commit.committer, commit.message, *map(_kept_by, commit.changes)]
    return added


def _kept_by(change: Change) -> list[str]:
    if change.change == "deleted":
        return []
    return [change.path, *(line[1:] for line in change.diff.splitlines() if not line.startswith("-"))]
