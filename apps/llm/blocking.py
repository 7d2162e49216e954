"""What is never sent again after a block for safety. The provider doesn't say which part it objected to."""

from collections.abc import Sequence

from apps.llm.adapting import unanswered
from apps.llm.conversation import Entry, Guidance, Note, Preamble, Summary, UserMessage


def blocked_keys(history: Sequence[Entry], *, is_cause_older: bool) -> list[str]:
    """Return what was new in the request. If the cause is known to be older, return all that the run has made too."""
    new_keys = {entry.key for entry in unanswered(history)}
    keys = []
    for entry in history:
        if isinstance(entry, Preamble):
            continue
        is_new = entry.key in new_keys
        if isinstance(entry, Guidance) or type(entry) is Note:  # these are unlikely to be the cause
            is_blocked = is_new and is_cause_older
        elif isinstance(entry, UserMessage) and not isinstance(entry, Summary):
            is_blocked = is_new
        else:
            is_blocked = is_new or is_cause_older
        if is_blocked:
            keys.append(entry.key)
    return keys
