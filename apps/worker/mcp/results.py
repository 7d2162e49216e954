"""Checking what an MCP tool returned, before it is stored or the model sees it."""

import json

from mcp_types import CallToolResult, ImageContent, TextContent, Tool

from apps.core.json_schema import mismatch
from apps.core.masking import Secrets
from apps.core.text import shorten, well_formed
from apps.runs.content import Part, text_of
from apps.runs.models import CallStatus
from apps.worker.calls.running_call import ToolAnswer

MAX_TEXT_BYTES = 256 * 1024
MAX_IMAGE_BYTES = 4 * 2**20
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def to_answer(tool: Tool, result: CallToolResult, secrets: Secrets) -> ToolAnswer:
    """Return the result with its secrets masked, or a failure if it is an error, too large or invalid."""
    parts = [_to_part(block) for block in result.content]
    if not parts and result.structured_content is not None:
        parts = [Part(text=json.dumps(result.structured_content))]
    parts = [_masked(part, secrets) for part in parts]
    size = sum(len((part.text or "").encode()) for part in parts)
    if size > MAX_TEXT_BYTES:
        return _withheld(f"it is {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
    if sum(len(part.image_url or "") for part in parts) > MAX_IMAGE_BYTES:
        return _withheld(f"its images are over {MAX_IMAGE_BYTES >> 20} MiB")
    if result.is_error:
        return ToolAnswer(CallStatus.FAILED, error=shorten(f"The tool failed: {text_of(parts)}", 10_000))
    problem = mismatch(tool.output_schema, result.structured_content) if tool.output_schema else None
    if problem:
        return _withheld(f"it doesn't match the tool's own schema ({secrets.mask_text(problem)})")
    return ToolAnswer(CallStatus.COMPLETED, parts)


def _to_part(block: object) -> Part:
    if isinstance(block, TextContent):
        return Part(text=block.text)
    if isinstance(block, ImageContent) and block.mime_type in IMAGE_TYPES:
        return Part(image_url=f"data:{block.mime_type};base64,{block.data}")
    # An embedded resource is passed on as its text, and a link to one as its address.
    resource = getattr(block, "resource", None)
    text = getattr(resource, "text", None) or getattr(block, "uri", None)
    return Part(text=str(text or f"[{getattr(block, 'type', '')} content, which Sandgate doesn't pass on]"))


def _masked(part: Part, secrets: Secrets) -> Part:
    if not part.text:
        return part
    return Part(text=secrets.mask_text(well_formed(part.text)))


def _withheld(why: str) -> ToolAnswer:
    return ToolAnswer(CallStatus.FAILED, error=f"The tool ran, but its result was not taken: {why}.")
