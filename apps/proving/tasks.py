"""Standing work beside the sweep, on threads of its own."""

from celery import shared_task

from apps.backends.models import Report
from apps.core.prepared import Lookout, Prepared
from apps.execution.duties import Errands, surviving
from apps.proving import comparisons, reports

_checks, _comparisons = Errands("checking a backend", at_once=1), Errands("comparing environments")
_unfinished = Prepared(lambda: Report.objects.filter(finished_at=None).values_list("id"))
_undecided = Lookout(comparisons.undecided)


@shared_task(name="prove")
def prove() -> None:
    with surviving("proving"):
        _checks.send(reports.carry_out, [id for (id,) in _unfinished.all()])
        if _undecided.sees_any():
            _comparisons.send(lambda _: comparisons.advance(), ["all"])
