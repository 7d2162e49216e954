"""What a sandbox may do with its run's folders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    may_write: bool
    protected: Sequence[str] = ()  # relative to the workspace
    is_setup: bool = False
    is_sibling: bool = False
    is_rehearsal: bool = False
