"""Turning the differences between files into the changes that people read: masked, and cut to a size."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from apps.approvals.diffs.patches import file_patch
from apps.approvals.diffs.versions import MAX_FILE_BYTES, Difference, Version
from apps.approvals.shapes import Change
from apps.core.masking import Secrets
from apps.core.text import decode, well_formed

MAX_SHOWN_BYTES = 200_000
MAX_ALL_SHOWN_BYTES = 1_000_000
MASKED = "A vault's value in it is replaced by asterisks, so its patch may not apply, or may add them."
ALL_MASKED = "It changed, but only where asterisks stand for a vault's value."
NOT_COMPARED = f"It is over {MAX_FILE_BYTES >> 20} MiB or can't be read, so it is not compared."


def mask_differences(differences: Iterable[Difference], secrets: Secrets) -> Iterator[Difference]:
    """Mask the secrets in each path and content.

    A file whose whole change is masked stays in the list, or storing its old and new value would hide that it changed.
    """
    for original in differences:
        path = os.fsdecode(secrets.mask(os.fsencode(original.path)))
        masked = Difference(path, _mask_version(original.before, secrets), _mask_version(original.after, secrets))
        if original.before != original.after or not original.is_comparable:
            yield replace(masked, is_masked=masked != original)


def describe(differences: Iterable[Difference], room: int = MAX_ALL_SHOWN_BYTES) -> list[Change]:
    """Return a change for each difference. Their diffs take at most `room` bytes in all."""
    changes = []
    for difference in differences:
        change = _describe_one(difference, min(room, MAX_SHOWN_BYTES))
        changes.append(change)
        room -= len(change.diff)
    return changes


def _mask_version(version: Version | None, secrets: Secrets) -> Version | None:
    if version and version.content:
        return replace(version, content=secrets.mask(version.content))
    return version


def _describe_one(difference: Difference, room: int) -> Change:
    change = Change(path=well_formed(difference.path), change=difference.kind)
    if not difference.is_comparable:
        change.note = NOT_COMPARED
        return change
    if _is_binary(difference.before) or _is_binary(difference.after):
        change.note = "It is not text."
        return change
    patch = file_patch(difference.path, difference.before, difference.after)
    end_of_last_line_that_fits = patch.rfind(b"\n", 0, room) + 1
    change.diff = decode(patch[:end_of_last_line_that_fits])
    hunks = patch.partition(b"\n@@")[2]
    change.added_lines = hunks.count(b"\n+")
    change.removed_lines = hunks.count(b"\n-")
    notes = []
    if difference.is_masked:
        notes.append(MASKED if patch else ALL_MASKED)
    if len(patch) > room:
        notes.append("The rest is too long to show.")
    change.note = " ".join(notes)
    return change


def _is_binary(version: Version | None) -> bool:
    return version is not None and b"\0" in (version.content or b"")
