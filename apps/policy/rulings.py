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
    remedy: str = ""  # the setting that would allow it
