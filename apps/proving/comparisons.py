"""Comparing environments, by giving the same task to a run in each. A contestant is one of those runs.

The success check is a command, some words that the answer must have, or both. Once a run's turn ends, the command runs
there like any other, in a turn of its own.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from django.db import transaction
from django.db.models import Q, QuerySet

from apps.accounts.access import Access, access_of
from apps.backends.models import Comparison, Contestant, ProjectBackend
from apps.backends.selectors import get_backend
from apps.budgets.prices import Rates
from apps.core.errors import BadRequest, NotFound, SandgateError
from apps.core.threads import log_and_continue
from apps.egress.models import Connection, Outcome
from apps.insights.costs import cost_of_run
from apps.lifecycle.inputs import Message, submit, update_run
from apps.lifecycle.start import start_run
from apps.llm import playbook
from apps.runs.content import AgentConfig, Part
from apps.runs.creation import NewEnvironment, NewRun
from apps.runs.models import ACTIVE_STATES, CallStatus, Item, ItemKind, Run, ToolCall, Turn, TurnStatus
from apps.runs.selectors import OVERSEERS, model_calls_of
from apps.sealing import keys

NO_SANDBOX = "none"
# The keys of the success check in each run's metadata
COMMAND_KEY = "success_command"
ANSWER_KEY = "success_answer"
SUCCEEDED = "succeeded"
FAILED = "failed"
UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Row:
    run_id: str
    environment: str
    state: str
    outcome: str | None
    blocked_actions: int
    approvals: int
    retries: int
    seconds: float | None
    cost_usd: float


def start_comparison(
    *,
    access: Access,
    project_id: str,
    task: str,
    model: str,
    environments: Sequence[str],
    environment: NewEnvironment,
    command: str = "",
    answer: str = "",
) -> Comparison:
    """Start a run in each environment. If one can't start, none does."""
    names = list(dict.fromkeys(environments))
    if not 2 <= len(names) <= 8:
        raise BadRequest("Choose from 2 to 8 environments.", param="environments")
    metadata = _success_check(command.strip(), answer.strip())
    if NO_SANDBOX in names and COMMAND_KEY in metadata:
        raise BadRequest("Without a sandbox no command can run, so check only words of the answer.")
    new = NewRun(AgentConfig(model=model), None, [[Part(text=task)]], metadata)
    runs: list[Run] = []
    try:
        with transaction.atomic():
            comparison = Comparison(project_id=project_id, owner=access.user)
            for name in names:
                placed = new if name == NO_SANDBOX else replace(new, environment=environment, backend=name)
                runs.append(start_run(access=access, project_id=project_id, new=placed))
            comparison.save(force_insert=True)
            for run in runs:
                Contestant.objects.create(comparison=comparison, run=run, task_turn_id=run.active_turn_id)
    except BaseException:
        for run in runs:
            keys.destroy(run.id)
        raise
    return comparison


def visible_comparisons(access: Access) -> QuerySet[Comparison]:
    own = Q(owner=access.user, project_id__in=access.project_ids())
    return Comparison.objects.filter(own | Q(project_id__in=access.project_ids(*OVERSEERS))).select_related("owner")


def get_comparison(access: Access, comparison_id: str) -> Comparison:
    if comparison_id.isidentifier() and (found := visible_comparisons(access).filter(id=comparison_id).first()):
        return found
    raise NotFound(f"There is no comparison '{comparison_id}'.")


def contestants_of(comparison: Comparison) -> list[Contestant]:
    return list(comparison.contestants.filter(run__is_erased=False).select_related("run").order_by("id"))


def row_of(contestant: Contestant) -> Row:
    """Return the contestant's figures. They cover only the task's turn, apart from the cost."""
    run = contestant.run
    turn = Turn.objects.get(id=contestant.task_turn_id)
    calls = list(model_calls_of(run.id).filter(item__turn=turn).order_by("item__position"))
    denied_calls = [call for call in calls if call.status == CallStatus.DENIED]
    refused_connections = Connection.objects.filter(run=run, verdict=Outcome.REFUSED)
    seconds = None
    if turn.ended_at:
        refused_connections = refused_connections.filter(created_at__lte=turn.ended_at)
        seconds = (turn.ended_at - run.created_at).total_seconds()
    cost = cost_of_run(run)
    # The sandbox counts for the task's duration, at its own backend's price.
    sandbox_usd = 0.0
    if run.has_sandbox:
        sandbox_usd = (seconds or 0) / 3600 * hourly_dollars(get_backend(run.project_id, run.backend))
    return Row(
        run_id=run.id,
        environment=run.backend if run.has_sandbox else NO_SANDBOX,
        state=run.state,
        outcome=contestant.outcome or None,
        blocked_actions=len(denied_calls) + refused_connections.count(),
        approvals=run.approval_set.exclude(item__turn_id=contestant.check_turn_id or "none").count(),
        retries=_count_retried_commands(calls) + cost.retries,
        seconds=seconds,
        cost_usd=cost.total_usd - cost.sandbox_usd + sandbox_usd,
    )


def hourly_dollars(backend: ProjectBackend) -> float:
    """Return the backend's own price for an hour, or else the project's."""
    if backend.hourly_dollars is not None:
        return float(backend.hourly_dollars)
    return float(Rates.of(backend.project_id).sandbox_hour)


def advance_success_checks() -> None:
    """Take the success check of each run that has come to rest one step further."""
    undecided = Contestant.objects.filter(outcome="", run__is_erased=False).exclude(run__state__in=ACTIVE_STATES)
    for contestant in undecided.select_related("run__owner"):
        with log_and_continue("checking a task's success"), transaction.atomic():
            if contestant.check_turn_id:
                contestant.outcome = _outcome_of_command(contestant)
            elif outcome := _outcome_of_task(contestant):
                contestant.outcome = outcome
            else:
                _send_success_command(contestant)
            contestant.save(update_fields=["outcome", "check_turn_id"])


def _success_check(command: str, answer: str) -> dict[str, str]:
    """Return the success check as a run's metadata."""
    metadata = {}
    if command:
        metadata[COMMAND_KEY] = command
    if answer:
        metadata[ANSWER_KEY] = answer
    is_too_long = any(len(text) > 500 or "\n" in text for text in metadata.values())
    if not metadata or is_too_long:
        raise BadRequest("The check is a command, words of the answer or both: a line of up to 500 characters each.")
    return metadata


def _count_retried_commands(calls: list[ToolCall]) -> int:
    """Count the commands that were run again after they had failed."""
    failed_commands = set()
    retries = 0
    for call in calls:
        if not call.action or not call.action.command:
            continue
        if call.action.command in failed_commands:
            retries += 1
        if call.exit_code != 0:
            failed_commands.add(call.action.command)
    return retries


def _outcome_of_task(contestant: Contestant) -> str | None:
    """Judge the task's turn and its answer. Return None if the outcome depends on the success command."""
    if not Turn.objects.filter(id=contestant.task_turn_id, status=TurnStatus.COMPLETED).exists():
        return FAILED
    replies = Item.objects.filter(turn_id=contestant.task_turn_id, kind=ItemKind.ASSISTANT)
    last_reply = replies.order_by("position").last()
    answer = last_reply.text if last_reply else ""
    metadata = contestant.run.metadata
    expected_words = metadata.get(ANSWER_KEY, "")
    if expected_words.casefold() not in answer.casefold():
        return FAILED
    if metadata.get(COMMAND_KEY):
        return None
    return SUCCEEDED if expected_words else UNCHECKED


def _send_success_command(contestant: Contestant) -> None:
    """Start a turn in which the playbook runs the command. If the run refuses that, the contestant is unchecked."""
    run = contestant.run
    arguments = json.dumps({"cmd": run.metadata[COMMAND_KEY], "yield_time_ms": 300_000})
    message = Message([Part(text=f"# The success check\n@exec_command {arguments}")])
    try:
        access = access_of(run.owner)
        update_run(access=access, run_id=run.id, metadata=None, agent={"model": playbook.NAME})
        submit(access=access, run_id=run.id, inputs=[message])
    except SandgateError:
        contestant.outcome = UNCHECKED
    else:
        contestant.check_turn_id = Run.objects.get(id=run.id).active_turn_id


def _outcome_of_command(contestant: Contestant) -> str:
    calls = model_calls_of(contestant.run_id).filter(item__turn_id=contestant.check_turn_id)
    command = calls.order_by("item__position").first()
    if command is None or command.exit_code is None:
        return UNCHECKED
    return SUCCEEDED if command.exit_code == 0 else FAILED
