"""`view_image`, which shows the model a picture from the workspace.

The worker never decodes the picture, since the agent made its bytes and the worker holds keys.
"""

import base64
import re

from pydantic import BaseModel

from apps.core.paths import relative_path
from apps.policy.actions import Action, ActionKind
from apps.runs.content import FunctionTool, Invocation, Part
from apps.runs.models import CallStatus
from apps.runs.tool_names import VIEW_IMAGE
from apps.worker.calls.running_call import ToolAnswer
from apps.worker.harnesses.arguments import MalformedCall, parse_arguments
from apps.worker.host.lease import Lease
from sandgate_sandbox.tree import cause_of

MAX_BYTES = 3_750_000  # Anthropic takes 5 MB, after Base64
SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
DEFINITION = FunctionTool(
    name=VIEW_IMAGE,
    description="Shows you a PNG, JPEG, GIF or WebP file from the workspace.",
    parameters={"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)


class ViewImage(BaseModel):
    path: str


def action_for(invocation: Invocation) -> Action:
    try:
        path = relative_path(parse_arguments(invocation, ViewImage).path)
    except ValueError as error:
        raise MalformedCall(f"{error}; copy the picture into the workspace first") from error
    return Action(kind=ActionKind.PICTURE, paths=[path])


def view(lease: Lease, path: str) -> ToolAnswer:
    tree = lease.sandboxes.backend.workspace(lease.run.id, lease.run.environment.mounted).tree
    try:
        with tree.reading(path) as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        return _not_shown(cause_of(error))
    media_type = next((name for name, signature in SIGNATURES.items() if re.match(signature, data)), None)
    if media_type is None:
        return _not_shown("it is not a PNG, JPEG, GIF or WebP file. Convert it first")
    if len(data) > MAX_BYTES:
        return _not_shown(f"it is over {MAX_BYTES:,} bytes. Make a smaller copy, and view that")
    if lease.sandboxes.secrets.known.mask(data) != data:
        return _not_shown("it holds a secret from a vault")
    return ToolAnswer(
        CallStatus.COMPLETED, [Part(image_url=f"data:{media_type};base64,{base64.b64encode(data).decode()}")]
    )


def _not_shown(why: str) -> ToolAnswer:
    return ToolAnswer(CallStatus.FAILED, error=f"The picture was not shown: {why}.")
