"""One change to one file, as Codex and client programs make them. It is judged and shown as a patch."""

import difflib
import hashlib
from typing import Literal

from pydantic import Base64Bytes, BaseModel, Field

from apps.core.masking import MIN_SECRET_BYTES
from apps.policy.actions import Action
from apps.policy.decide import Boundary
from apps.policy.risks import OWNER_MASKED
from apps.runs.content import Invocation
from apps.runs.models import Run
from apps.vault.masking import known_secrets, own_secrets
from apps.worker.harnesses.arguments import MalformedCall, parse_arguments
from apps.worker.harnesses.sandbox_tools import patch_action_for
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from sandgate_sandbox.change_file import fingerprint

# Past these, the reviewer is shown the whole new text instead of a diff.
MAX_COMPARED_LINES = 5000
MAX_COMPARED_BYTES = 2**20


class ChangeFile(BaseModel):
    operation: Literal["write", "create", "append", "remove", "make_folder", "move", "set_mode"]
    path: str
    data: Base64Bytes = b""
    to: str = ""
    recursive: bool = Field(False, strict=True)
    mode: int = Field(0, ge=0, le=0o777, strict=True)


def action_of(invocation: Invocation, run: Run, boundary: Boundary, sandboxes: RunSandboxes) -> Action:
    """Return the change as a patch action. The patch's text is only for people to read, and is never applied."""
    change = parse_arguments(invocation, ChangeFile)
    named_paths = [change.path, change.to] if change.operation == "move" else [change.path]
    action = patch_action_for(named_paths, "", run, boundary)
    paths = action.paths or []
    path = paths[0]
    if path == "." and change.operation != "make_folder":
        raise MalformedCall("the workspace itself can't be changed")

    secrets = known_secrets(run.project_id, run.owner_id)
    before = _read_current(run, sandboxes, path) if change.operation == "write" else None
    holds_secret = before and secrets.mask(before) != before
    if holds_secret and b"*" * MIN_SECRET_BYTES in change.data:
        raise MalformedCall(f"{path} holds a secret, which this would replace with its mask; change it with a command")

    body = _describe_change(change, path, paths[-1], before)
    if own_secrets(run.project_id, run.owner_id).mask_text(body) != body:
        body += f"\n({OWNER_MASKED})"
    is_binary = _text_lines(change.data) is None
    is_compared = change.operation == "write" and len(before or b"") <= MAX_COMPARED_BYTES
    details = {
        "name": change.operation.replace("_", " "),
        "patch": secrets.mask_text(f"*** Begin Patch\n{body}\n*** End Patch"),
        "sha256": hashlib.sha256(invocation.arguments.encode()).hexdigest(),
        "size": len(change.data) if is_binary else None,
        "replaces": fingerprint(before) if is_compared else None,
    }
    return action.model_copy(update=details)


def _read_current(run: Run, sandboxes: RunSandboxes, path: str) -> bytes | None:
    """Return the file's content, cut just past the size that is compared, or None if it can't be read."""
    try:
        tree = sandboxes.backend.workspace(run.id, run.environment.mounted).tree
        with tree.reading(path) as file:
            return file.read(MAX_COMPARED_BYTES + 1)
    except OSError:
        return None


def _describe_change(change: ChangeFile, path: str, moved_to: str, before: bytes | None) -> str:
    if change.operation == "remove" and change.recursive:
        return f"*** Delete File: {path}\n(with all that is in it)"
    if change.operation == "remove":
        return f"*** Delete File: {path}"
    if change.operation == "make_folder":
        return f"*** Add Folder: {path}"
    if change.operation == "move":
        return f"*** Update File: {path}\n*** Move to: {moved_to}"
    if change.operation == "set_mode":
        return f"*** Update File: {path}\n*** Set mode: {change.mode:03o}"
    return _describe_new_content(change, path, before)


def _describe_new_content(change: ChangeFile, path: str, before: bytes | None) -> str:
    if change.operation == "append":
        heading = f"*** Append to File: {path}"
    elif before is None:
        heading = f"*** Add File: {path}"
    else:
        heading = f"*** Replace File: {path}"
    new_lines = _text_lines(change.data)
    if new_lines is None:
        return f"{heading}\n({len(change.data):,} bytes that are not text)"
    old_lines = _text_lines(before) if before and len(before) <= MAX_COMPARED_BYTES else None
    if old_lines is None or max(len(old_lines), len(new_lines)) > MAX_COMPARED_LINES:
        return "\n".join([heading, *(f"+{line}" for line in new_lines)])
    diff = list(difflib.unified_diff(old_lines, new_lines, lineterm=""))
    return "\n".join([f"*** Update File: {path}", *diff[2:]])  # the diff's first two lines would name the files


def _text_lines(data: bytes) -> list[str] | None:
    """Return the lines, or None for binary data. Invalid UTF-8 is escaped, so that a stray byte can't hide a script."""
    if b"\0" in data:
        return None
    if not data:
        return []
    return data.decode(errors="backslashreplace").removesuffix("\n").split("\n")
