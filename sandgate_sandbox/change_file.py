"""The program that makes one change to a file, as standard input describes it. It runs inside the sandbox."""

import base64
import errno
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

from sandgate_sandbox.places import absolute

# Exit codes. Any other failure exits with 1.
NOT_FOUND = errno.ENOENT
EXISTS = errno.EEXIST

REVIEWED_VARIABLE = "SANDGATE_REVIEWED"  # the variable with the fingerprint of the content that the reviewer saw
FILE_MODES = {"write": "wb", "create": "xb", "append": "ab"}


def checked_path(path: str, *, is_followed: bool = True) -> str:
    """Return the absolute path. With --no-links, refuse one that leads through a link.

    A reviewer approved this path, and a link would send the change to another one. If the operation doesn't follow the
    path's last name, that name may be a link.
    """
    path = absolute(path)
    reached = path if is_followed else os.path.dirname(path)
    if "--no-links" in sys.argv and os.path.realpath(reached) != reached:
        raise OSError(errno.ELOOP, "It leads through a symbolic link; name the real path", path)
    return path


def fingerprint(content: "bytes | None") -> str:
    return "absent" if content is None else hashlib.sha256(content).hexdigest()


def require_unchanged(path: str) -> None:
    """Refuse a file that has changed since the reviewer saw it, because the write would silently undo that change."""
    if reviewed := os.environ.get(REVIEWED_VARIABLE):
        content = Path(path).read_bytes() if os.path.exists(path) else None
        if fingerprint(content) != reviewed:
            raise OSError(errno.ESTALE, "It has changed since the reviewer was asked; read it again", path)


def change(request: dict) -> None:
    operation = request["operation"]
    path = checked_path(request["path"], is_followed=operation not in ("remove", "move"))
    if operation in FILE_MODES:
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(errno.EINVAL, "It is not a regular file", path)
        require_unchanged(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, FILE_MODES[operation]) as file:
            file.write(base64.b64decode(request.get("data") or ""))
    elif operation == "make_folder":
        os.makedirs(path, exist_ok=True)
    elif operation == "set_mode":
        os.chmod(path, request["mode"])
    elif operation == "move":
        os.replace(path, checked_path(request["to"], is_followed=False))
    elif os.path.islink(path) or not os.path.isdir(path):
        os.unlink(path)
    elif request.get("recursive"):
        shutil.rmtree(path)
    else:
        os.rmdir(path)


def main() -> None:
    try:
        change(json.load(sys.stdin))
    except OSError as error:
        print(f"{error.strerror}: {error.filename}")
        sys.exit(error.errno if error.errno in (NOT_FOUND, EXISTS) else 1)
