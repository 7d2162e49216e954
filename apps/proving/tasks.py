"""Standing work beside the sweep, on threads of its own."""

from celery import shared_task

from apps.backends.models import Report
from apps.execution.duties import Errands, surviving
from apps.proving import comparisons, reports

_checks, _comparisons = Errands("checking a backend", at_once=1), Errands("comparing environments")


@shared_task(name="prove")
def prove() -> None:
    with surviving("proving"):
        _checks.send(reports.carry_out, list(Report.objects.filter(finished_at=None).values_list("id", flat=True)))
        if comparisons.undecided().exists():
            _comparisons.send(lambda _: comparisons.advance(), ["all"])
