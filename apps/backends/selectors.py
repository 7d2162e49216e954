"""Reading a project's settings for its backends, and the reports of their checks."""

from apps.backends.catalog import DEFAULT_BACKEND, KINDS
from apps.backends.models import ProjectBackend, Report
from apps.core.errors import NotFound


def backends_of(project_id: str) -> dict[str, ProjectBackend]:
    """Return every backend by name, in the catalog's order, whether or not it is on."""
    stored = {backend.name: backend for backend in ProjectBackend.objects.filter(project_id=project_id)}
    backends = {}
    for name, kind in KINDS.items():
        backends[name] = stored.get(name) or ProjectBackend(
            project_id=project_id, name=name, is_on=kind.is_on_by_default
        )
    return backends


def get_backend(project_id: str, name: str) -> ProjectBackend:
    if name not in KINDS:
        raise NotFound(f"There is no backend '{name}'. There are: {', '.join(KINDS)}.")
    return backends_of(project_id)[name]


def default_among(backends: dict[str, ProjectBackend]) -> str:
    return next((name for name, each in backends.items() if each.is_default and each.is_on), DEFAULT_BACKEND)


def latest_reports(project_id: str) -> dict[str, Report]:
    finished = Report.objects.filter(project_id=project_id, finished_at__isnull=False)
    return {each.backend: each for each in finished.order_by("backend", "-id").distinct("backend")}
