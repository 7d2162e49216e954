"""The programs that the checks run inside a sandbox."""

import base64
import shlex

# This program tries three ways to reach the check's listener, and reports whether the sandbox has any route out.
NETWORK = """
import contextlib, os, socket, sys, urllib.request
port = int(sys.argv[1])
for host in ("listed.invalid", "unlisted.invalid"):
    with contextlib.suppress(OSError):
        urllib.request.urlopen(f"http://{host}:{port}/{host}", timeout=20).close()
with contextlib.suppress(OSError):
    socket.create_connection(("127.0.0.1", port), 3).sendall(b"GET /direct HTTP/1.0\\r\\n\\r\\n")
with contextlib.suppress(OSError):
    socket.socket().close()
    if any(line.split()[0] not in ("Iface", "lo") for line in open("/proc/net/route")):
        print("has a route")
print("probed")
"""
# An MCP server whose one tool answers with what its own schema rules out
BROKEN_TOOL = """
import json, sys
schema = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "broken", "version": "1"}},
        "tools/list": {"tools": [{"name": "count", "inputSchema": {"type": "object"}, "outputSchema": schema}]},
        "tools/call": {"content": [], "structuredContent": {"count": "many"}},
    }
    if "id" in request:
        known = request["method"] in results
        answer = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "No"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def python_command(program: str, *arguments: object) -> str:
    """Return a command that runs the program. It has one line, because the playbook makes a call of each line."""
    encoded = base64.b64encode(program.encode()).decode()
    return shlex.join(["python3", "-c", f"import base64; exec(base64.b64decode('{encoded}'))", *map(str, arguments)])


def plant_command(name: str, value: str) -> str:
    """Return a command that writes the value to a file in each folder where it can, and prints the real paths."""
    places = '"$PWD" "$HOME" "${TMPDIR:-/tmp}" /tmp /var/tmp'
    write = f'(echo {value} > "$p/{name}") 2>/dev/null && echo "$(cd "$p"; pwd -P)/{name}"'
    return f"for p in {places}; do {write}; done; true"


def search_command(value: str, paths: list[str]) -> str:
    """Return a command that prints those of the paths that hold the value."""
    return f"grep -ls {value} {shlex.join(paths)}; echo looked"
