"""Where things are, as a sandbox sees them."""

from __future__ import annotations

import os
import sys

WORKSPACE, INSTALLED, HOME, CODE = "/workspace", "/opt/env", "/home/agent", "/run/sandgate"
NODE_PRELOAD = f"{CODE}/sandgate_sandbox/node_proxy.cjs"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
PROXY_ADDRESS = ("127.0.0.1", 31280)
PROTECTED_NAMES = (".git", ".agents", ".codex", ".aws")
ROOT_FLAG = "--root="  # the workspace's real path, where it can't be mounted at its usual one


def absolute(path: str) -> str:
    root = next((each[len(ROOT_FLAG) :] for each in sys.argv[1:] if each.startswith(ROOT_FLAG)), WORKSPACE)
    return os.path.abspath(root + path[len(WORKSPACE) :] if f"{path}/".startswith(f"{WORKSPACE}/") else path)
