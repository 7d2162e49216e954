"""Codex's patch format: parsing it, and applying its hunks to text."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace

BEGIN = "*** Begin Patch"
END = "*** End Patch"
END_OF_FILE = "*** End of File"
MOVE = "*** Move to: "
HEADERS = {"*** Add File: ": "add", "*** Delete File: ": "delete", "*** Update File: ": "update"}
BYTE_ORDER_MARK = "\ufeff"


class PatchError(Exception):
    pass


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)  # lines to find first, from the "@@" lines
    lines: list[tuple[str, str]] = field(default_factory=list)  # (" ", "-" or "+", text)
    at_end: bool = False


@dataclass
class FileChange:
    kind: str
    path: str
    move_to: str | None = None
    content: str = ""
    hunks: list[Hunk] = field(default_factory=list)


def parse(text: str) -> list[FileChange]:
    lines = [line.removesuffix("\r") for line in text.strip().split("\n")]
    if lines[0].strip() != BEGIN:
        raise PatchError(f"the first line must be '{BEGIN}'")
    if lines[-1].strip() != END:
        raise PatchError(f"the last line must be '{END}'")
    changes: list[FileChange] = []
    for number, line in enumerate(lines[1:-1], start=2):
        header = next((prefix for prefix in HEADERS if line.startswith(prefix)), None)
        if header:
            changes.append(FileChange(HEADERS[header], line[len(header) :].strip()))
            continue
        is_part_of_change = bool(changes) and _extend(changes[-1], line)
        if not is_part_of_change and line.strip():
            raise PatchError(f"line {number} is not a file header or part of a change: {line[:200]!r}")
    if not changes:
        raise PatchError("the patch changes no file")
    for change in changes:
        _validate(change)
    return changes


def _validate(change: FileChange) -> None:
    if not change.path or "\0" in change.path + (change.move_to or ""):
        raise PatchError("a path can't be empty or hold a NUL character")
    has_lines = any(hunk.lines for hunk in change.hunks)
    if change.kind == "update" and not change.move_to and not has_lines:
        raise PatchError(f"the update of {change.path} has no changed lines")


def _extend(change: FileChange, line: str) -> bool:
    """Add `line` to `change`, and return whether it belongs there."""
    if change.kind == "add" and line.startswith("+"):
        change.content += line[1:] + "\n"
        return True
    if change.kind != "update":
        return False
    hunks = change.hunks
    if line.startswith(MOVE) and not hunks:
        change.move_to = line[len(MOVE) :].strip()
    elif line.startswith("@@"):
        if not hunks or hunks[-1].lines:
            hunks.append(Hunk())
        if anchor := line[2:].strip():
            hunks[-1].anchors.append(anchor)
    elif line.strip() == END_OF_FILE and hunks:
        hunks[-1].at_end = True
    elif line[:1] in (" ", "-", "+") or (not line and hunks):
        if not hunks:
            hunks.append(Hunk())
        hunks[-1].lines.append((line[:1] or " ", line[1:]))  # an empty line is an empty line of context
    else:
        return False
    return True


def apply_hunks(original: str, hunks: list[Hunk], path: str) -> str:
    """Return the patched text. Lines that the hunks don't change keep their bytes, line endings included."""
    if not original.startswith(BYTE_ORDER_MARK):
        return _apply_to_lines(original, hunks, path)
    # The mark belongs to the file and not to its first line. A model can't see it, but may have copied it.
    text = original.removeprefix(BYTE_ORDER_MARK)
    patched = _apply_to_lines(text, [_without_marks(hunk) for hunk in hunks], path)
    return patched if _removes_the_mark(hunks) else BYTE_ORDER_MARK + patched


def _without_marks(hunk: Hunk) -> Hunk:
    anchors = [anchor.removeprefix(BYTE_ORDER_MARK) for anchor in hunk.anchors]
    lines = [(sign, text.removeprefix(BYTE_ORDER_MARK)) for sign, text in hunk.lines]
    return replace(hunk, anchors=anchors, lines=lines)


def _removes_the_mark(hunks: list[Hunk]) -> bool:
    """Return whether the first line is replaced by itself without the mark, which can have no other purpose."""
    if not hunks or len(hunks[0].lines) < 2:
        return False
    first, second = hunks[0].lines[:2]
    return second[0] == "+" and first == ("-", BYTE_ORDER_MARK + second[1])


def _apply_to_lines(original: str, hunks: list[Hunk], path: str) -> str:
    missing_final_newline = bool(original) and not original.endswith("\n")
    lines = original.removesuffix("\n").split("\n") if original else []
    ending = "\r" if lines and lines[0].endswith("\r") else ""
    if missing_final_newline:  # another line may be the last one afterwards
        lines[-1] += ending
    cursor = 0
    for hunk in hunks:
        cursor, edits = _locate(lines, hunk, cursor, path)
        for sign, text in edits:
            if sign == "-":
                del lines[cursor]
                continue
            if sign == "+":
                lines.insert(cursor, text + ending)
            cursor += 1
    patched = "\n".join(lines)
    if missing_final_newline:
        return patched.removesuffix(ending)
    return patched + "\n" if lines else ""


def _locate(lines: list[str], hunk: Hunk, cursor: int, path: str) -> tuple[int, list[tuple[str, str]]]:
    """Return the index of the line at which the hunk goes, and those of its lines that count."""
    for anchor in hunk.anchors:
        cursor = _find(lines, [anchor], cursor, path) + 1
    # Models often end a hunk on stray blank lines. So try it whole, then without its last one, then without any.
    full_length = len(hunk.lines)
    trimmed_length = full_length
    while trimmed_length and hunk.lines[trimmed_length - 1] == (" ", ""):
        trimmed_length -= 1
    for length in (full_length, full_length - 1):
        if length > trimmed_length:
            with contextlib.suppress(PatchError):
                return _position_of(lines, hunk, length, cursor, path), hunk.lines[:length]
    return _position_of(lines, hunk, trimmed_length, cursor, path), hunk.lines[:trimmed_length]


def _position_of(lines: list[str], hunk: Hunk, length: int, cursor: int, path: str) -> int:
    """Return where the first `length` lines of the hunk go."""
    expected = [text for sign, text in hunk.lines[:length] if sign != "+"]
    if not expected:
        return cursor if hunk.anchors else len(lines)
    if hunk.at_end:
        return _find(lines, expected, max(0, len(lines) - len(expected)), path)
    try:
        return _find(lines, expected, cursor, path)
    except PatchError:
        # Models also repeat the anchor as the first line of context.
        if hunk.anchors and expected[0].strip() == hunk.anchors[-1]:
            return _find(lines, expected, cursor - 1, path)
        raise


def _find(lines: list[str], expected: list[str], start: int, path: str) -> int:
    """Return the index of the expected lines. Whitespace around them is ignored only if there is no exact match."""
    for normalize in (str, str.rstrip, str.strip):
        wanted = [normalize(line) for line in expected]
        present = [normalize(line) for line in lines]
        for index in range(start, len(lines) - len(expected) + 1):
            if present[index] == wanted[0] and present[index : index + len(wanted)] == wanted:
                return index
    raise PatchError(f"these lines are not in {path}:\n" + "\n".join(expected))
