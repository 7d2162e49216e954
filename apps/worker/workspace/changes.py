"""Differences as people read them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from apps.approvals.shapes import Change, ChangeKind
from apps.core.masking import Secrets
from apps.core.text import decode, well_formed
from apps.worker.workspace.baseline import MAX_FILE_BYTES, Difference, Version
from apps.worker.workspace.patches import file_patch

MAX_SHOWN_BYTES, MAX_ALL_SHOWN_BYTES = 200_000, 1_000_000
MASKED = "A vault's value in it is replaced by asterisks, so its patch may not apply, or may add them."
NOT_COMPARED = f"It is over {MAX_FILE_BYTES >> 20} MiB or can't be read, so it is not compared."


def masked(differences: Iterable[Difference], secrets: Secrets) -> Iterator[Difference]:
    def mask(version: Version | None) -> Version | None:
        return replace(version, content=secrets.mask(version.content)) if version and version.content else version

    for each in differences:
        hidden = Difference(os.fsdecode(secrets.mask(os.fsencode(each.path))), mask(each.before), mask(each.after))
        if hidden.before != hidden.after or not is_whole(hidden):
            yield replace(hidden, is_masked=hidden != each)


def describe(differences: Iterable[Difference], room: int = MAX_ALL_SHOWN_BYTES) -> list[Change]:
    found = []
    for difference in differences:
        found.append(_change(difference, min(room, MAX_SHOWN_BYTES)))
        room -= len(found[-1].diff)
    return found


def is_whole(difference: Difference) -> bool:
    return all(version is None or version.content is not None for version in (difference.before, difference.after))


def kind_of(difference: Difference) -> ChangeKind:
    if difference.after is None:
        return "deleted"
    return "modified" if difference.before else "added"


def _change(difference: Difference, room: int) -> Change:
    before, after = difference.before, difference.after
    change = Change(path=well_formed(difference.path), change=kind_of(difference))
    if not is_whole(difference):
        return change.model_copy(update={"note": NOT_COMPARED})
    if any(version and b"\0" in (version.content or b"") for version in (before, after)):
        return change.model_copy(update={"note": "It is not text."})
    change.diff = decode((patch := file_patch(difference.path, before, after))[: patch.rfind(b"\n", 0, room) + 1])
    hunks = patch.partition(b"\n@@")[2]
    change.added_lines, change.removed_lines = hunks.count(b"\n+"), hunks.count(b"\n-")
    change.note = "The rest is too long to show." if len(patch) > room else MASKED * difference.is_masked
    return change
