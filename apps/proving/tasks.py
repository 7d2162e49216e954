"""Standing work beside the sweep, on threads of its own."""

from celery import shared_task

from apps.backends.models import Report
from apps.core.prepared import Lookout, Prepared
from apps.core.threads import KeyedThreads, log_and_continue
from apps.proving import comparisons, reports

_checks, _comparisons = KeyedThreads("checking a backend", at_once=1), KeyedThreads("comparing environments")
_unfinished = Prepared(lambda: Report.objects.filter(finished_at=None).values_list("id"))
_undecided = Lookout(comparisons.undecided)


@shared_task(name="prove")
def prove() -> None:
    with log_and_continue("proving"):
        _checks.start(reports.carry_out, [id for (id,) in _unfinished.all()])
        if _undecided.sees_any():
            _comparisons.start(lambda _: comparisons.advance(), ["all"])
