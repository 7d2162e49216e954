"""A worker's answers about a run's processes: listing them, and killing one."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from apps.core.errors import Conflict, NotFound
from apps.lifecycle.ask_host.messages import ProcessEntry, Processes, Question
from apps.worker.calls.process import Process
from apps.worker.sandboxes.protocol import LiveProcess, Sandbox
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

KILL_WAIT_SECONDS = 10


@dataclass(frozen=True)
class _ListedProcess:
    sandbox: Sandbox
    process: LiveProcess
    command: Process | None  # the tool call's command that it belongs to
    entry: ProcessEntry


def answer_processes(sandboxes: RunSandboxes | None) -> bytes:
    entries = [listed.entry for listed in _list_processes(sandboxes)]
    return Processes(data=entries).model_dump_json().encode()


def answer_kill(sandboxes: RunSandboxes | None, question: Question) -> bytes:
    """Kill the process that the question names, and answer with its entry."""
    killed = []
    for listed in _list_processes(sandboxes):
        if listed.entry.id != question.process_id:
            continue
        if listed.command:
            listed.command.killed_by = question.actor
        if listed.sandbox.kill(listed.process):
            _wait_until_gone(listed.sandbox, listed.process)
            killed.append(listed.entry)
    if not killed:
        raise NotFound("This process has ended already.")
    return Processes(data=killed).model_dump_json().encode()


def _wait_until_gone(sandbox: Sandbox, process: LiveProcess) -> None:
    """Wait for the signal to take effect, so that the list which follows a kill no longer has the process."""
    deadline = time.monotonic() + KILL_WAIT_SECONDS
    while any(each.pid == process.pid and each.started == process.started for each in sandbox.processes()):
        if time.monotonic() > deadline:
            raise Conflict(f"Process {process.pid} was sent SIGKILL, and has not ended yet. Look again in a moment.")
        time.sleep(0.02)


def _list_processes(sandboxes: RunSandboxes | None) -> Iterator[_ListedProcess]:
    if sandboxes is None:
        return
    commands = {(command.sandbox, command.handle): command for command in sandboxes.processes.all()}
    for sandbox, process in sandboxes.list_processes():
        command = commands.get((sandbox, process.handle or 0))
        entry = ProcessEntry(
            **process.model_dump(exclude={"command"}),
            id=f"{process.pid}-{process.started}",
            command=sandboxes.secrets.known.mask_text(process.command.strip()),
            call_id=command.call_id if command else None,
            is_escalated=bool(command and command.action.escalated),
        )
        yield _ListedProcess(sandbox, process, command, entry)
