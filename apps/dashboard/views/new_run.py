import json
from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Project, Role
from apps.backends.selectors import backends_of
from apps.budgets.limits import ContainerSize, Persistence
from apps.core.errors import BadRequest, Forbidden
from apps.dashboard.environment_form import EnvironmentForm
from apps.dashboard.forms import Dollars, Text, same
from apps.dashboard.guard import PageRequest, page
from apps.dashboard.model_choice import suggested_model
from apps.environments.additions import on_top_of
from apps.environments.folders import roots_of
from apps.environments.models import Template
from apps.environments.templates import based_on, visible_templates
from apps.lifecycle.start import start_run
from apps.lifecycle.tour import start_tour
from apps.policy.document import ApprovalPolicy, SandboxMode
from apps.runs.content import AgentConfig, Part
from apps.runs.creation import NewEnvironment, NewRun
from apps.runs.models import Harness, Run
from apps.vault.models import Vault
from apps.vault.selectors import visible_vaults

AS_THE_PROJECT = ("", "As the project's policy says")


class NewRunForm(EnvironmentForm):
    task = Text(
        rows=7, help_text="For the model playbook: one command a line. Start a line with ! to ask for escalation."
    )
    model = forms.CharField(
        max_length=200, help_text="playbook is built in. Any other name goes to the project's endpoint."
    )
    project = forms.ChoiceField()
    harness = forms.ChoiceField(
        required=False,
        choices=[(each.value, each.label) for each in (Harness.SANDGATE, Harness.CODEX)],
        help_text="What runs the agent's loop. The sandbox and the approvals are the same for both.",
    )
    backend = forms.ChoiceField(
        required=False, help_text="Where its commands run. The project's Backends page compares them."
    )
    template = forms.ChoiceField(
        required=False,
        help_text="The run gets all that it has. What you give below is added, and replaces only what has its name.",
    )
    vaults = forms.MultipleChoiceField(required=False, widget=forms.CheckboxSelectMultiple)
    auto_review = forms.BooleanField(required=False, label="Auto-review its requests, if the project allows that")
    title = forms.CharField(required=False, max_length=100, help_text="By default, the task's first line.")
    instructions = Text(required=False, help_text="Added to the base prompt.")
    sandbox_mode = forms.ChoiceField(required=False, choices=[AS_THE_PROJECT, *same(SandboxMode)])
    approval_policy = forms.ChoiceField(required=False, choices=[AS_THE_PROJECT, *same(ApprovalPolicy)])
    container_size = forms.ChoiceField(required=False, choices=[("", "The default"), *same(ContainerSize)])
    persistence = forms.ChoiceField(required=False, choices=[("", "As the project says"), *same(Persistence)])
    spend_limit = Dollars(label="Spend limit, in dollars")
    expiry_minutes = forms.IntegerField(
        label="Expires after idle minutes", required=False, min_value=1, max_value=10**6
    )


@page("GET", "POST")
def new_run(request: PageRequest) -> HttpResponse:
    projects = {project.slug: project for project in request.access.projects(Role.MEMBER)}
    if not projects:
        raise Forbidden("Starting a run needs the role member in a project.")
    ids = [project.id for project in projects.values()]
    templates = visible_templates(request.access).filter(project_id__in=ids).order_by("id").in_bulk()
    vaults = visible_vaults(request.access).filter(project_id__in=ids).order_by("id")
    chosen = templates.get(request.GET.get("template", ""))
    in_view = chosen.project.slug if chosen else _project_in_view(request, projects)
    models = {slug: suggested_model(project.id) for slug, project in projects.items()}
    initial = {"project": in_view, "model": models[in_view], "template": chosen and chosen.id}

    def choice(row: Template | Vault) -> tuple[str, str]:
        return row.id, (row.name or row.id) + f" in {row.project.slug}" * (len(ids) > 1)

    form = NewRunForm(request.POST or None, request.FILES or None, initial=initial)
    form.offer("project", same(projects))
    form.fields["project"].widget.attrs["data-models"] = json.dumps(models)
    form.fields["model"].widget.attrs["data-suggested"] = models.get(form["project"].value(), "")
    usable = {name: each.kind.label for id in ids for name, each in backends_of(id).items() if each.is_on}
    form.offer("backend", [("", "The project's default"), *usable.items()])
    form.offer("template", [("", "None"), *map(choice, templates.values())])
    form.offer("vaults", map(choice, vaults))
    if form.is_valid():
        with form.showing_errors():
            project, template = projects[form.cleaned_data["project"]], templates.get(form.cleaned_data["template"])
            attached = [vault for vault in vaults if vault.id in form.cleaned_data["vaults"]]
            if any(row and row.project_id != project.id for row in (template, *attached)):
                raise BadRequest(f"The template and the vaults must be those of the project {project.slug}.")
            given = on_top_of(NewEnvironment.like(template.environment), form.given()) if template else form.given()
            new = _new_run(form.cleaned_data, based_on(template, given))
            return redirect("run", start_run(access=request.access, project_id=project.id, new=new).id)
    context = {
        "form": form,
        "templates": templates.values(),
        "roots": sorted({root for id in ids for root in roots_of(id)}),
    }
    return render(request, "runs/new.html", context, status=form.status)


@page("POST")
def tour(request: PageRequest) -> HttpResponse:
    project = request.access.project(request.POST.get("project", ""))
    return redirect("run", start_tour(access=request.access, project_id=project.id).id)


def _project_in_view(request: PageRequest, projects: dict[str, Project]) -> str:
    """The project that the link names, or else that of the person's latest run."""
    named = request.GET.get("project", "")
    if named in projects:
        return named
    first = next(iter(projects))
    if len(projects) == 1:
        return first
    own = Run.objects.filter(owner=request.access.user, project__in=projects.values()).order_by("-id")
    return own.values_list("project__slug", flat=True).first() or first


def _new_run(given: dict[str, Any], environment: NewEnvironment) -> NewRun:
    return NewRun(
        agent=AgentConfig(model=given["model"], instructions=given["instructions"] or None),
        environment=environment,
        harness=Harness(given["harness"] or Harness.SANDGATE),
        backend=given["backend"],
        vault_ids=given["vaults"],
        auto_review=given["auto_review"],
        messages=[[Part(text=given["task"])]],
        title=given["title"],
        sandbox_mode=SandboxMode(given["sandbox_mode"]) if given["sandbox_mode"] else None,
        approval_policy=ApprovalPolicy(given["approval_policy"]) if given["approval_policy"] else None,
        container_size=ContainerSize(given["container_size"]) if given["container_size"] else None,
        persistence=Persistence(given["persistence"]) if given["persistence"] else None,
        spend_limit_cents=int(given["spend_limit"] * 100) if given["spend_limit"] else None,
        expiry_minutes=given["expiry_minutes"],
    )
