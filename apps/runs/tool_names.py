"""The names that Sandgate keeps for its own tools. An application's function can't have one."""

CHANGE_FILE = "change_file"  # the tool by which Codex and client programs change one file
SANDBOX_TOOL_NAMES = ("exec_command", "write_stdin", "apply_patch", CHANGE_FILE)
OWN_FUNCTION = "function"  # the call by which a client program asks to run one of its own functions
# These three are not kept: a function of the same name takes the tool's place.
OPEN_PULL_REQUEST = "open_pull_request"
UPDATE_PLAN = "update_plan"
VIEW_IMAGE = "view_image"
MCP_PREFIX = "mcp__"
MCP_PREFIX_IN_CODEX = "server__"  # Codex keeps the other prefix for its own MCP client
