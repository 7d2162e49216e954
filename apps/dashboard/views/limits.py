"""A project's Limits page, which has one form each for its limits, its thresholds and its rates."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.budgets.limits import Limits
from apps.budgets.prices import Rates
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.pydantic_form import PydanticForm
from apps.operations.thresholds import Thresholds
from apps.project_settings.documents import Document

SECTIONS: tuple[tuple[type[Document], str], ...] = (
    (Limits, "An empty field means no limit. A turn that reaches one fails, says which, and can be retried."),
    (Thresholds, "Past one of these a run counts as stuck. Operators get an alert, and the run goes on."),
    (Rates, "They price all but the models on the Costs page, for past days too."),
)


@page("GET", "POST")
def limits(request: PageRequest, slug: str) -> HttpResponse:
    access = request.access
    project = access.project(slug, Role.OPERATOR)
    sections = []
    for kind, intro in SECTIONS:
        may_edit = access.has(project.id, kind.editor)
        is_sent = request.POST.get("document") == kind.name
        if is_sent:
            access.require(project.id, kind.editor)
        data = request.POST if is_sent else None
        form = PydanticForm(kind, data, prefix=kind.name, current=kind.of(project.id), disabled=not may_edit)
        if form.is_valid():
            form.parsed.save(access=access, project_id=project.id)
            messages.success(request, f"The {kind.name} are saved.")
            return redirect("limits", slug)
        sections.append((form, intro, may_edit))
    status = max(form.status for form, _, _ in sections)
    return render(request, "projects/limits.html", {"project": project, "sections": sections}, status=status)
