"""The commands that a run has started on this worker."""

import threading

from apps.runs.models import ToolCall
from apps.worker.calls.process import Process

REMEMBERED_SESSIONS = 64  # of those that have ended, so that the model can still read their last output


class ProcessTable:
    """A command's session id, which the model passes to write_stdin, is the position of its call's item."""

    def __init__(self, start_lock: threading.RLock) -> None:
        self._start_lock = start_lock
        self._by_session: dict[int, Process] = {}
        self.changed = threading.Condition()  # notified when a command ends, or an MCP server answers

    def all(self) -> list[Process]:
        return list(self._by_session.values())

    def in_session(self, session_id: int | None) -> Process | None:
        return self._by_session.get(session_id or 0)

    def of_call(self, call: ToolCall) -> Process | None:
        """This waits for a start that is under way, so that a command which is about to run isn't taken for lost."""
        with self._start_lock:
            return self._by_session.get(call.item.position)

    def is_running(self, call_id: str) -> bool:
        return any(process.call_id == call_id and not process.has_ended for process in self.all())

    def add(self, call: ToolCall, process: Process) -> None:
        ended = [key for key, each in self._by_session.items() if each.is_closed and not each.unrecorded_since]
        for session_id in ended[:-REMEMBERED_SESSIONS]:
            del self._by_session[session_id]
        self._by_session[call.item.position] = process
