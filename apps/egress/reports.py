"""Telling the model and the run's page of what the proxy blocked. The model's tools may have hidden the answer."""

from collections import deque

from apps.runs.models import ItemKind
from apps.runs.writer import RunWriter

MAX_NOTICES = 20  # in a turn. The Network tab has the rest.
MAX_UNREPORTED = 10


class BlockedReports:
    def __init__(self) -> None:
        self._unreported: deque[str] = deque(maxlen=MAX_UNREPORTED)
        self._notices_turn_id = ""
        self._notices_in_turn: set[str] = set()

    def add(self, writer: RunWriter, text: str, remedy: str, *, in_setup: bool) -> None:
        """Keep a line for the model, and add a notice to the run's page unless this turn already has the same."""
        self._unreported.append(text)
        if writer.run.active_turn_id != self._notices_turn_id:
            self._notices_turn_id = writer.run.active_turn_id
            self._notices_in_turn = set()
        if text in self._notices_in_turn or len(self._notices_in_turn) >= MAX_NOTICES:
            return
        self._notices_in_turn.add(text)
        if remedy:
            text += f"\nTo allow it: {remedy}"
        kind = ItemKind.ASIDE if in_setup else ItemKind.NOTICE  # The API never returns what setup did.
        writer.add_notice(text, kind)

    def take_unreported(self) -> list[str]:
        """Return the lines that the model hasn't been told. Any thread may call this."""
        lines = [self._unreported.popleft() for _ in range(len(self._unreported))]
        return list(dict.fromkeys(lines))
