"""Putting the program's own function calls through the gate."""

import json
from typing import Any

from agents import FunctionTool
from agents.items import ToolApprovalItem

from sandgate_client.agents.driver import Call, Driver

SANDBOX_TOOLS = ("exec_command", "write_stdin", "apply_patch", "view_image")


async def submit_call(
    driver: Driver, call_id: str, name: str, text: str, tool: object, *, needs_approval: bool = False, wait: bool = True
) -> Call:
    """Send a function call to the gate. Its key is the model's call id, so sending it again makes no second call."""
    function = {"name": name, "arguments": _parse_arguments(text), "needs_approval": needs_approval}
    if isinstance(tool, FunctionTool):
        function["description"] = tool.description
        function["parameters"] = tool.params_json_schema
    return await driver.call("function", function, f"function {call_id}", wait=wait)


async def request_approval(driver: Driver, item: ToolApprovalItem, *, wait: bool) -> Call:
    """Ask Sandgate's reviewers about a call for which the SDK has paused its run."""
    name = item.name or "unnamed"
    tool = next((each for each in item.agent.tools if each.name == name), None)
    raw = _raw_fields(item)
    text = item.arguments
    if not text:
        text = json.dumps({key: value for key, value in raw.items() if key not in ("id", "status")})
    call_id = item.call_id or raw["id"]
    call = await submit_call(driver, call_id, name, text, tool, needs_approval=True, wait=wait)
    is_sandbox_tool = tool is None and name in SANDBOX_TOOLS
    if call.is_settled and is_sandbox_tool:  # the hooks report no result for these
        await driver.report_result(call, "The application may go ahead. What it runs passes the gate too.")
    return call


def _raw_fields(item: ToolApprovalItem) -> dict[str, Any]:
    if isinstance(item.raw_item, dict):
        return item.raw_item
    return item.raw_item.model_dump(mode="json", exclude_none=True)


def _parse_arguments(text: str) -> dict[str, Any]:
    """Return the JSON object in `text`. Any other text becomes the one argument `input`."""
    try:
        value = json.loads(text or "{}")
    except ValueError:
        return {"input": text}
    return value if isinstance(value, dict) else {"input": text}
