"""Whether Stop everything is on. A `Halt` is the row that says so, for one project or for all."""

from django.db.models import Q, QuerySet

from apps.core.errors import Conflict
from apps.runs.models import Halt


def halts_of(*project_ids: str) -> QuerySet[Halt]:
    return Halt.objects.filter(Q(project=None) | Q(project_id__in=project_ids)).order_by("id")


def halt_of(*project_ids: str) -> Halt | None:
    return halts_of(*project_ids).first()


def require_not_halted(project_id: str) -> None:
    if halt := halt_of(project_id):
        raise Conflict(f"{halt.actor_name} has stopped everything, so nothing runs until that is lifted: {halt.reason}")
