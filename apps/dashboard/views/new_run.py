import json
from collections.abc import Iterable
from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Project, Role
from apps.backends.selectors import backends_of
from apps.budgets.limits import ContainerSize, Persistence
from apps.core.errors import BadRequest, Forbidden
from apps.dashboard.environment_form import EnvironmentForm
from apps.dashboard.forms import Dollars, Text, as_choices
from apps.dashboard.model_choice import suggested_model
from apps.dashboard.page_views import PageRequest, page
from apps.environments.additions import merge_additions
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

PROJECT_DEFAULT = ("", "As the project's policy says")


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
    sandbox_mode = forms.ChoiceField(required=False, choices=[PROJECT_DEFAULT, *as_choices(SandboxMode)])
    approval_policy = forms.ChoiceField(required=False, choices=[PROJECT_DEFAULT, *as_choices(ApprovalPolicy)])
    container_size = forms.ChoiceField(required=False, choices=[("", "The default"), *as_choices(ContainerSize)])
    persistence = forms.ChoiceField(required=False, choices=[("", "As the project says"), *as_choices(Persistence)])
    spend_limit = Dollars(label="Spend limit, in dollars")
    expiry_minutes = forms.IntegerField(
        label="Expires after idle minutes", required=False, min_value=1, max_value=10**6
    )


@page("GET", "POST")
def new_run(request: PageRequest) -> HttpResponse:
    projects = {project.slug: project for project in request.access.projects(Role.MEMBER)}
    if not projects:
        raise Forbidden("Starting a run needs the role member in a project.")
    project_ids = [project.id for project in projects.values()]
    templates = visible_templates(request.access).filter(project_id__in=project_ids).order_by("id").in_bulk()
    vaults = visible_vaults(request.access).filter(project_id__in=project_ids).order_by("id")
    form = _build_form(request, projects, templates, vaults)
    if form.is_valid():
        with form.showing_errors():
            project = projects[form.cleaned_data["project"]]
            template = templates.get(form.cleaned_data["template"])
            attached = [vault for vault in vaults if vault.id in form.cleaned_data["vaults"]]
            _require_same_project(project, template, attached)
            new = _new_run(form.cleaned_data, _environment(form, template))
            run = start_run(access=request.access, project_id=project.id, new=new)
            return redirect("run", run.id)
    roots: set[str] = set()
    for project_id in project_ids:
        roots.update(roots_of(project_id))
    context = {"form": form, "templates": templates.values(), "roots": sorted(roots)}
    return render(request, "runs/new.html", context, status=form.status)


@page("POST")
def tour(request: PageRequest) -> HttpResponse:
    project = request.access.project(request.POST.get("project", ""))
    run = start_tour(access=request.access, project_id=project.id)
    return redirect("run", run.id)


def _build_form(
    request: PageRequest, projects: dict[str, Project], templates: dict[str, Template], vaults: Iterable[Vault]
) -> NewRunForm:
    linked_template = templates.get(request.GET.get("template", ""))
    slug_in_view = linked_template.project.slug if linked_template else _project_in_view(request, projects)
    model_by_slug = {slug: suggested_model(project.id) for slug, project in projects.items()}
    initial = {
        "project": slug_in_view,
        "model": model_by_slug[slug_in_view],
        "template": linked_template.id if linked_template else None,
    }

    def choice(row: Template | Vault) -> tuple[str, str]:
        label = row.name or row.id
        if len(projects) > 1:
            label += f" in {row.project.slug}"
        return row.id, label

    form = NewRunForm(request.POST or None, request.FILES or None, initial=initial)
    form.set_choices("project", as_choices(projects))
    # With these two attributes, page.js suggests another model when the person chooses another project.
    form.fields["project"].widget.attrs["data-models"] = json.dumps(model_by_slug)
    form.fields["model"].widget.attrs["data-suggested"] = model_by_slug.get(form["project"].value(), "")
    form.set_choices("backend", [("", "The project's default"), *_backend_choices(projects.values())])
    form.set_choices("template", [("", "None"), *map(choice, templates.values())])
    form.set_choices("vaults", map(choice, vaults))
    return form


def _backend_choices(projects: Iterable[Project]) -> list[tuple[str, str]]:
    """Return each backend that is on in any of the projects."""
    labels = {}
    for project in projects:
        for name, backend in backends_of(project.id).items():
            if backend.is_on:
                labels[name] = backend.kind.label
    return list(labels.items())


def _require_same_project(project: Project, template: Template | None, vaults: list[Vault]) -> None:
    project_ids = {vault.project_id for vault in vaults}
    if template:
        project_ids.add(template.project_id)
    if project_ids - {project.id}:
        raise BadRequest(f"The template and the vaults must be those of the project {project.slug}.")


def _environment(form: NewRunForm, template: Template | None) -> NewEnvironment:
    if template is None:
        return based_on(None, form.changed_parts())
    parts = merge_additions(NewEnvironment.from_stored(template.environment), form.changed_parts())
    return based_on(template, parts)


def _project_in_view(request: PageRequest, projects: dict[str, Project]) -> str:
    """Return the slug of the project that the link names, or else that of the person's latest run."""
    named = request.GET.get("project", "")
    if named in projects:
        return named
    first = next(iter(projects))
    if len(projects) == 1:
        return first
    own = Run.objects.filter(owner=request.access.user, project__in=projects.values()).order_by("-id")
    return own.values_list("project__slug", flat=True).first() or first


def _new_run(values: dict[str, Any], environment: NewEnvironment) -> NewRun:
    return NewRun(
        agent=AgentConfig(model=values["model"], instructions=values["instructions"] or None),
        environment=environment,
        harness=Harness(values["harness"] or Harness.SANDGATE),
        backend=values["backend"],
        vault_ids=values["vaults"],
        auto_review=values["auto_review"],
        messages=[[Part(text=values["task"])]],
        title=values["title"],
        sandbox_mode=SandboxMode(values["sandbox_mode"]) if values["sandbox_mode"] else None,
        approval_policy=ApprovalPolicy(values["approval_policy"]) if values["approval_policy"] else None,
        container_size=ContainerSize(values["container_size"]) if values["container_size"] else None,
        persistence=Persistence(values["persistence"]) if values["persistence"] else None,
        spend_limit_cents=int(values["spend_limit"] * 100) if values["spend_limit"] else None,
        expiry_minutes=values["expiry_minutes"],
    )
