"""Putting the program's own function calls through the gate."""

import json
from typing import Any

from agents import FunctionTool
from agents.items import ToolApprovalItem

from sandgate_client.agents.driver import Call, Driver

SANDBOX_TOOLS = ("exec_command", "write_stdin", "apply_patch", "view_image")


async def submit(
    driver: Driver, call_id: str, name: str, text: str, tool: object, *, needs_approval: bool = False, wait: bool = True
) -> Call:
    """One call of the model's is one call in Sandgate, however often it is sent."""
    function = {"name": name, "arguments": _arguments(text), "needs_approval": needs_approval}
    if isinstance(tool, FunctionTool):
        function |= {"description": tool.description, "parameters": tool.params_json_schema}
    return await driver.call("function", function, f"function {call_id}", wait=wait)


async def ask(driver: Driver, item: ToolApprovalItem, *, wait: bool) -> Call:
    name = item.name or "unnamed"
    tool = next((each for each in item.agent.tools if each.name == name), None)
    raw = item.raw_item if isinstance(item.raw_item, dict) else item.raw_item.model_dump(mode="json", exclude_none=True)
    text = item.arguments or json.dumps({key: value for key, value in raw.items() if key not in ("id", "status")})
    call = await submit(driver, item.call_id or raw["id"], name, text, tool, needs_approval=True, wait=wait)
    if call.is_settled and tool is None and name in SANDBOX_TOOLS:
        await driver.tell(call, "result", output="The application may go ahead. What it runs passes the gate too.")
    return call


def _arguments(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except ValueError:
        value = text
    return value if isinstance(value, dict) else {"input": text}
