"""Running one task on several backends, and comparing the results."""

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.backends.catalog import KINDS
from apps.backends.selectors import backends_of
from apps.dashboard.forms import Form, Text
from apps.dashboard.model_choice import suggested_model
from apps.dashboard.page_views import PageRequest, page
from apps.environments.templates import based_on, visible_templates
from apps.proving import comparisons
from apps.runs.models import Run

NO_SANDBOX = "No sandbox"


class ComparisonForm(Form):
    task = Text(rows=5, help_text="For the model playbook: one command a line.")
    model = forms.CharField(max_length=200)
    environments = forms.MultipleChoiceField(
        widget=forms.CheckboxSelectMultiple, help_text="A backend shows here once an admin has turned it on."
    )
    template = forms.ChoiceField(required=False, help_text="The files, packages and network that each run starts with.")
    command = forms.CharField(
        label="It succeeded if this command exits with 0",
        required=False,
        widget=forms.TextInput({"placeholder": "python3 -m unittest"}),
        help_text="It runs in the sandbox after the task, under the same policy.",
    )
    answer = forms.CharField(label="And if the agent's last message has these words", required=False)


@page("GET", "POST")
def compare(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.MEMBER)
    templates = visible_templates(request.access).filter(project=project).in_bulk()
    form = ComparisonForm(request.POST or None, initial={"model": suggested_model(project)})
    usable = [(name, each.kind.label) for name, each in backends_of(project.id).items() if each.is_on]
    form.set_choices("environments", [(comparisons.NO_SANDBOX, NO_SANDBOX), *usable])
    template_choices = [(each.id, each.name or each.id) for each in templates.values()]
    form.set_choices("template", [("", "None"), *template_choices])
    if form.is_valid():
        with form.showing_errors():
            template_id = form.cleaned_data.pop("template")
            environment = based_on(templates.get(template_id), {})
            started = comparisons.start_comparison(
                access=request.access, project_id=project.id, environment=environment, **form.cleaned_data
            )
            return redirect("comparison", started.id)
    return render(request, "backends/compare.html", {"project": project, "form": form}, status=form.status)


@page("GET")
def comparison(request: PageRequest, comparison_id: str) -> HttpResponse:
    found = comparisons.get_comparison(request.access, comparison_id)
    contestants = comparisons.contestants_of(found)
    rows = [(comparisons.row_of(each), each.run, _backend_label(each.run)) for each in contestants]
    context = {
        "project": found.project,
        "comparison": found,
        "first": contestants[0].run if contestants else None,
        "rows": rows,
        "is_running": not all(each.outcome for each in contestants),
    }
    return render(request, "backends/comparison.html", context)


def _backend_label(run: Run) -> str:
    return KINDS[run.backend].label if run.has_sandbox else NO_SANDBOX
