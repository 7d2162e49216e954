"""Paths inside a sandbox."""

from pathlib import PurePosixPath

from sandgate_sandbox.places import INSTALLED, WORKSPACE

__all__ = ["INSTALLED", "WORKSPACE"]

OUTPUTS = f"{WORKSPACE}/outputs"


def workspace_path(path: str) -> str:
    """Return the absolute, normal form of a path in the workspace. Raise ValueError for any other path."""
    if not path or "\0" in path:
        raise ValueError("a path can't be empty or hold a NUL character")
    full = PurePosixPath(WORKSPACE) / path
    if ".." in full.parts:
        raise ValueError(f"the path {path!r} climbs with '..'")
    if not full.is_relative_to(WORKSPACE):
        raise ValueError(f"the path {path!r} is outside {WORKSPACE}")
    if len(path.encode()) > 1024 or any(len(part.encode()) > 255 for part in full.parts):
        raise ValueError("a path can have 1,024 bytes, and each name in it 255")
    return str(full)


def relative_path(path: str) -> str:
    """Return the normal form of a path, relative to the workspace. The workspace itself is "."."""
    return str(PurePosixPath(workspace_path(path)).relative_to(WORKSPACE))


def is_within(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)
