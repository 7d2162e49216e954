"""Where things are, as a sandbox sees them."""

from __future__ import annotations

import os
import sys

WORKSPACE = "/workspace"
INSTALLED = "/opt/env"  # what the run's setup installed
HOME = "/home/agent"
CODE = "/run/sandgate"  # a copy of this package
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
NODE_PRELOAD = f"{CODE}/sandgate_sandbox/node_proxy.cjs"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
JAVA_TRUST_STORE = f"{CODE}/cacerts"  # the same certificates, for a JVM
MAVEN_SETTINGS = f"{CODE}/maven-settings.xml"
PROXY_ADDRESS = ("127.0.0.1", 31280)
PROTECTED_NAMES = (".git", ".agents", ".codex", ".aws")
ROOT_FLAG = "--root="  # it gives the workspace's real path, where that can't be mounted at its usual one


def absolute(path: str) -> str:
    """Return the absolute path. One below /workspace is moved to where this process's `--root=` says that is."""
    if path == WORKSPACE or path.startswith(f"{WORKSPACE}/"):
        path = _real_workspace() + path.removeprefix(WORKSPACE)
    return os.path.abspath(path)


def _real_workspace() -> str:
    for argument in sys.argv[1:]:
        if argument.startswith(ROOT_FLAG):
            return argument.removeprefix(ROOT_FLAG)
    return WORKSPACE
