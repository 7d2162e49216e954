"""A host's answers about a run's processes."""

import time
from collections.abc import Iterator

from apps.core.errors import Conflict, NotFound
from apps.lifecycle.ask_host.messages import ProcessEntry, Processes, Question
from apps.worker.calls.process import Process
from apps.worker.sandboxes.protocol import LiveProcess, Sandbox
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

DYING_SECONDS = 10


def answer_about_processes(sandboxes: RunSandboxes | None, question: Question) -> bytes:
    """To a kill, it answers with what it killed."""
    entries = []
    for sandbox, live, command, entry in _listed(sandboxes) if sandboxes else ():
        if question.about == "processes":
            entries.append(entry)
        elif entry.id == question.process_id:
            if command:
                command.killed_by = question.actor
            if sandbox.kill(live):
                _wait_until_gone(sandbox, live)
                entries.append(entry)
    if question.about == "kill" and not entries:
        raise NotFound("This process has ended already.")
    return Processes(data=entries).model_dump_json().encode()


def _wait_until_gone(sandbox: Sandbox, process: LiveProcess) -> None:
    """A signal takes a moment, and a large process longer. The list that follows a kill should be without it."""
    deadline = time.monotonic() + DYING_SECONDS
    while any((each.pid, each.started) == (process.pid, process.started) for each in sandbox.processes()):
        if time.monotonic() > deadline:
            raise Conflict(f"Process {process.pid} was sent SIGKILL, and has not ended yet. Look again in a moment.")
        time.sleep(0.02)


def _listed(sandboxes: RunSandboxes) -> Iterator[tuple[Sandbox, LiveProcess, Process | None, ProcessEntry]]:
    commands = {(each.sandbox, each.handle): each for each in sandboxes.processes.all()}
    for sandbox, live in sandboxes.list_processes():
        command = commands.get((sandbox, live.handle or 0))
        entry = ProcessEntry(
            **live.model_dump(exclude={"command"}),
            id=f"{live.pid}-{live.started}",
            command=sandboxes.secrets.known.mask_text(live.command.strip()),
            call_id=command.call_id if command else None,
            is_escalated=bool(command and command.action.escalated),
        )
        yield sandbox, live, command, entry
