"""Completing the input schemas that an MCP server lists."""

from typing import Any

from mcp.client import MCPMessage, SendNext


async def complete_input_schemas(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
    """Give each listed tool's schema a `type` and `properties`, without which OpenAI refuses it.

    This is middleware of the client, which would otherwise refuse the whole list for one schema without a `type`.
    """
    result = await call_next(message)
    tools = result.get("tools")
    if message.method != "tools/list" or not isinstance(tools, list):
        return result
    for tool in tools:
        schema = tool.get("inputSchema") if isinstance(tool, dict) else None
        if not isinstance(schema, dict):
            continue  # the client refuses the list
        schema.setdefault("type", "object")
        if schema.get("properties") is None:
            schema["properties"] = {}
    return result
