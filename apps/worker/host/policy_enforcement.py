"""Ending sandboxes that allow more than their run's policy now does. Background processes pass no gate."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from django.db.models import Max

from apps.core.threads import KeyedThreads
from apps.policy.models import PolicyVersion
from apps.runs.models import Run
from apps.runs.selectors import boundary_of
from apps.vault.models import Credential
from apps.worker.calls.context import CommandContext
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.run_sandboxes import RunSandboxes


class PolicyEnforcer:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._checking_threads = KeyedThreads("checking protected paths")
        self._narrowing_threads = KeyedThreads("narrowing")

    def enforce_policy(self) -> None:
        here = {sandboxes.run_id: sandboxes for sandboxes in self._host.runs}
        if not here:
            return
        for sandboxes in here.values():
            if sandboxes.has_escalated:
                _without_blocking(sandboxes.end_main_if_unprotected, sandboxes, self._checking_threads)
        versions = _versions_of({sandboxes.project_id for sandboxes in here.values()})
        outdated = [each.run_id for each in here.values() if each.checked_against != versions[each.project_id]]
        for run in Run.objects.filter(id__in=outdated):
            sandboxes = here[run.id]
            context = CommandContext.of(run, boundary_of(run))
            narrow = partial(sandboxes.narrow_to, context, checked_against=versions[run.project_id])
            _without_blocking(narrow, sandboxes, self._narrowing_threads)


def _without_blocking(work: Callable[[], object], sandboxes: RunSandboxes, threads: KeyedThreads) -> None:
    """Only a bubblewrap is sure to answer at once, so work on any other backend gets a thread."""
    if sandboxes.is_bubblewrap:
        work()
    else:
        threads.start(lambda _: work(), [sandboxes.run_id])


def _versions_of(project_ids: set[str]) -> dict[str, object]:
    """Return a value for each project that changes whenever its policy or one of its credentials does.

    The newest id or time wouldn't do, because transactions can commit in another order than they took those in. A
    policy's number is safe, since it is taken under its project's lock.
    """
    policies = PolicyVersion.objects.filter(project_id__in=project_ids).values_list("project_id")
    numbers = dict(policies.annotate(Max("number")))
    credentials = defaultdict(set)
    rows = Credential.objects.filter(vault__project_id__in=project_ids)
    for project_id, credential_id, updated_at in rows.values_list("vault__project_id", "id", "updated_at"):
        credentials[project_id].add((credential_id, updated_at))
    return {project_id: (numbers.get(project_id), credentials[project_id]) for project_id in project_ids}
