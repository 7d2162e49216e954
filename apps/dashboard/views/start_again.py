from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.dashboard.forms import as_choices
from apps.dashboard.model_choice import choices_by_slug
from apps.dashboard.new_run_form import backend_choices, label_of
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.start_again_form import StartAgainForm
from apps.environments.folders import roots_of
from apps.lifecycle import start_again as lifecycle
from apps.vault.selectors import attachable_vaults


@page("GET", "POST")
def start_again(request: PageRequest, run_id: str) -> HttpResponse:
    access = request.access
    failed = lifecycle.failed_run(access, run_id)
    project = failed.project
    vaults = [vault for vault in attachable_vaults(access) if vault.project_id == project.id]
    form = StartAgainForm(request, lifecycle.inputs_of(failed), failed.environment, project.slug)
    form.set_choices("project", as_choices([project.slug]))
    form.set_choices("backend", [("", "The project's default"), *backend_choices([project])])
    form.set_choices("vaults", [(vault.id, label_of(vault)) for vault in vaults])
    if form.is_valid():
        with form.showing_errors():
            run = lifecycle.start_again(access=access, failed=failed, new=form.corrected_run())
            return redirect("run", run.id)
    context = {"form": form, "failed": failed, "roots": roots_of(project.id), "models": choices_by_slug([project])}
    return render(request, "runs/new.html", context, status=form.status)
