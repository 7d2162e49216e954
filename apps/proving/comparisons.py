"""One task on several environments. Once a run's turn ends, its success check runs there like any other command."""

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
from apps.runs.models import ACTIVE_STATES, CallStatus, Item, ItemKind, Run, Turn, TurnStatus
from apps.runs.selectors import OVERSEERS, model_calls_of
from apps.sealing import keys

NONE = "none"
COMMAND, ANSWER = "success_command", "success_answer"  # in each run's metadata
SUCCEEDED, FAILED, UNCHECKED = "succeeded", "failed", "unchecked"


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
    """All of its runs start, or none."""
    names, check = list(dict.fromkeys(environments)), {COMMAND: command.strip(), ANSWER: answer.strip()}
    if not 2 <= len(names) <= 8:
        raise BadRequest("Choose from 2 to 8 environments.", param="environments")
    if not any(check.values()) or any(len(each) > 500 or "\n" in each for each in check.values()):
        raise BadRequest("The check is a command, words of the answer or both: a line of up to 500 characters each.")
    if NONE in names and check[COMMAND]:
        raise BadRequest("Without a sandbox no command can run, so check only words of the answer.")
    metadata = {name: value for name, value in check.items() if value}
    new = NewRun(AgentConfig(model=model), None, [[Part(text=task)]], metadata)
    runs: list[Run] = []
    try:
        with transaction.atomic():
            comparison = Comparison(project_id=project_id, owner=access.user)
            for name in names:
                placed = new if name == NONE else replace(new, environment=environment, backend=name)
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
    """Of the task's turn alone, apart from the cost."""
    run, turn = contestant.run, Turn.objects.get(id=contestant.task_turn_id)
    calls = list(model_calls_of(run.id).filter(item__turn=turn).order_by("item__position"))
    failed, repeated = set(), 0
    for call in (each for each in calls if each.action and each.action.command):
        repeated += (command := call.action and call.action.command) in failed
        failed |= {command} if call.exit_code != 0 else set()
    refused = Connection.objects.filter(run=run, verdict=Outcome.REFUSED)
    refused = refused.filter(created_at__lte=turn.ended_at) if turn.ended_at else refused
    seconds = (turn.ended_at - run.created_at).total_seconds() if turn.ended_at else None
    cost, hourly = cost_of_run(run), 0.0
    if run.has_sandbox:
        hourly = hourly_dollars(get_backend(run.project_id, run.backend))
    return Row(
        run_id=run.id,
        environment=run.backend if run.has_sandbox else NONE,
        state=run.state,
        outcome=contestant.outcome or None,
        blocked_actions=sum(call.status == CallStatus.DENIED for call in calls) + refused.count(),
        approvals=run.approval_set.exclude(item__turn_id=contestant.check_turn_id or "none").count(),
        retries=repeated + cost.retries,
        seconds=seconds,
        cost_usd=cost.total_usd - cost.sandbox_usd + (seconds or 0) / 3600 * hourly,
    )


def hourly_dollars(backend: ProjectBackend) -> float:
    own = backend.hourly_dollars
    return float(Rates.of(backend.project_id).sandbox_hour if own is None else own)


def undecided() -> QuerySet[Contestant]:
    return Contestant.objects.filter(outcome="", run__is_erased=False).exclude(run__state__in=ACTIVE_STATES)


def advance() -> None:
    for contestant in undecided().select_related("run__owner"):
        with log_and_continue("checking a task's success"), transaction.atomic():
            contestant.outcome = _outcome(contestant)
            contestant.save(update_fields=["outcome", "check_turn_id"])


def _outcome(contestant: Contestant) -> str:
    """Empty if the check's command has only now been sent."""
    run = contestant.run
    if contestant.check_turn_id:
        first = model_calls_of(run.id).filter(item__turn_id=contestant.check_turn_id).order_by("item__position").first()
        return UNCHECKED if first is None or first.exit_code is None else FAILED if first.exit_code else SUCCEEDED
    if not Turn.objects.filter(id=contestant.task_turn_id, status=TurnStatus.COMPLETED).exists():
        return FAILED
    last = Item.objects.filter(turn_id=contestant.task_turn_id, kind=ItemKind.ASSISTANT).order_by("position").last()
    if run.metadata.get(ANSWER, "").casefold() not in (last.text if last else "").casefold():
        return FAILED
    if not (command := run.metadata.get(COMMAND)):
        return SUCCEEDED if run.metadata.get(ANSWER) else UNCHECKED
    try:
        access, line = access_of(run.owner), f"@exec_command {json.dumps({'cmd': command, 'yield_time_ms': 300_000})}"
        update_run(access=access, run_id=run.id, metadata=None, agent={"model": playbook.NAME})
        submit(access=access, run_id=run.id, inputs=[Message([Part(text=f"# The success check\n{line}")])])
    except SandgateError:
        return UNCHECKED
    contestant.check_turn_id = Run.objects.get(id=run.id).active_turn_id
    return ""
