"""What a sandbox may do with its run's folders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class FolderAccess:
    """A worker sends these fields to a remote agent by name, so they are part of the wire protocol."""

    may_write: bool  # to the workspace
    protected: Sequence[str] = ()  # paths that stay read-only, relative to the workspace
    is_setup: bool = False  # the sandbox may write to /opt/env
    is_sibling: bool = False  # the sandbox doesn't share the run's home folder
    is_rehearsal: bool = False  # the sandbox's writes go to overlays
