"""One change to one file, as Codex and client programs make them. It is judged and shown as a patch."""

import contextlib
import difflib
import hashlib
from typing import Literal

from pydantic import Base64Bytes, BaseModel, Field

from apps.core.masking import SHORTEST
from apps.policy.actions import Action
from apps.policy.decide import Boundary
from apps.runs.content import Invocation
from apps.runs.models import Run
from apps.vault.selectors import known_secrets
from apps.worker.harnesses.tools import MalformedCall, parse, patch_of
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from sandgate_sandbox.change_file import fingerprint

MAX_COMPARED_LINES, MAX_COMPARED_BYTES = 5000, 2**20  # past these, the reviewer is shown the whole new text


class ChangeFile(BaseModel):
    operation: Literal["write", "create", "append", "remove", "make_folder", "move", "set_mode"]
    path: str
    data: Base64Bytes = b""
    to: str = ""
    recursive: bool = Field(False, strict=True)
    mode: int = Field(0, ge=0, le=0o777, strict=True)


def action_of(invocation: Invocation, run: Run, boundary: Boundary, sandboxes: RunSandboxes) -> Action:
    change = parse(invocation, ChangeFile)
    action = patch_of([change.path, *[change.to] * (change.operation == "move")], "", run, boundary)
    path, *others = action.paths or []
    if path == "." and change.operation != "make_folder":
        raise MalformedCall("the workspace itself can't be changed")
    secrets, before = (
        known_secrets(run.project_id),
        _content(run, sandboxes, path) if change.operation == "write" else None,
    )
    if before and secrets.mask(before) != before and b"*" * SHORTEST in change.data:
        raise MalformedCall(f"{path} holds a secret, which this would replace with its mask; change it with a command")
    if change.operation in ("write", "create", "append"):
        shown = _new_content(change, path, before)
    else:
        shown = {
            "remove": f"*** Delete File: {path}" + "\n(with all that is in it)" * change.recursive,
            "make_folder": f"*** Add Folder: {path}",
            "move": f"*** Update File: {path}\n*** Move to: {''.join(others) or path}",
            "set_mode": f"*** Update File: {path}\n*** Set mode: {change.mode:03o}",
        }[change.operation]
    facts = {
        "name": change.operation.replace("_", " "),
        "patch": secrets.mask_text(f"*** Begin Patch\n{shown}\n*** End Patch"),
        "sha256": hashlib.sha256(invocation.arguments.encode()).hexdigest(),
        "size": len(change.data) if _lines(change.data) is None else None,
        "replaces": fingerprint(before)
        if change.operation == "write" and len(before or b"") <= MAX_COMPARED_BYTES
        else None,
    }
    return action.model_copy(update=facts)


def _content(run: Run, sandboxes: RunSandboxes, path: str) -> bytes | None:
    with (
        contextlib.suppress(OSError),
        sandboxes.backend.workspace(run.id, run.environment.mounted).tree.reading(path) as file,
    ):
        return file.read(MAX_COMPARED_BYTES + 1)
    return None


def _new_content(change: ChangeFile, path: str, before: bytes | None) -> str:
    verb = "Append to" if change.operation == "append" else "Add" if before is None else "Replace"
    if (new := _lines(change.data)) is None:
        return f"*** {verb} File: {path}\n({len(change.data):,} bytes that are not text)"
    old = _lines(before) if before and len(before) <= MAX_COMPARED_BYTES else None
    if old is None or max(len(old), len(new)) > MAX_COMPARED_LINES:
        return "\n".join([f"*** {verb} File: {path}", *(f"+{line}" for line in new)])
    return "\n".join([f"*** Update File: {path}", *list(difflib.unified_diff(old, new, lineterm=""))[2:]])


def _lines(data: bytes) -> list[str] | None:
    """A stray byte must not hide a script from its reviewer."""
    if b"\0" in data:
        return None
    return data.decode(errors="backslashreplace").removesuffix("\n").split("\n") if data else []
