"""Listing a run's live processes for an operator, and killing one of them."""

from django.db import connection

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.core.errors import NotFound, Unavailable
from apps.lifecycle.ask_host.messages import ProcessEntry, Processes, Question
from apps.lifecycle.ask_host.stream import ask
from apps.lifecycle.handling import record_handling
from apps.lifecycle.pause import confirm_pause_again
from apps.lifecycle.stop import may_run_elsewhere
from apps.runs.models import LinkState, Run
from apps.runs.writer import writing


def list_processes(*, access: Access, run: Run) -> list[ProcessEntry]:
    access.require(run.project_id, Role.OPERATOR)
    return _ask_worker(run, Question(about="processes"))


def kill_process(*, access: Access, run: Run, process_id: str) -> ProcessEntry:
    """Kill a process with its descendants. The turn goes on, and the model reads who killed it."""
    processes = list_processes(access=access, run=run)
    listed = next((process for process in processes if process.id == process_id), None)
    if listed is None:
        raise NotFound("This process has ended already.")
    with writing(run.id) as writer:
        writer.tolerate_audit_failure()
        writer.audit("process.killed", actor=access.user, subject_id=listed.call_id or "", command=listed.command)
        record_handling(run)
    killed = _ask_worker(run, Question(about="kill", process_id=process_id, actor=access.user.username))[0]
    with writing(run.id) as writer:
        confirm_pause_again(writer)  # that may have been its last frozen process
    return killed


def _ask_worker(run: Run, question: Question) -> list[ProcessEntry]:
    if run.link_state == LinkState.DISCONNECTED and may_run_elsewhere(run):
        raise Unavailable("The run's executor is not connected, so its processes are unknown.")
    if not (run.has_sandbox and run.host_id):
        return []
    connection.close()
    try:
        answer = b"".join(ask(run, question))
    except Unavailable:
        raise Unavailable("The run's worker doesn't answer, so its processes are unknown.") from None
    return Processes.model_validate_json(answer).data
