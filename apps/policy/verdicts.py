"""The form of the policy's answer to an action."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    because: str
    remedy: str = ""  # It names the setting that would allow the action.
