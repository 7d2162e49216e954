import json
from collections.abc import Iterable
from dataclasses import replace

from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Project, Role
from apps.core.errors import BadRequest, Forbidden
from apps.dashboard.forms import as_choices
from apps.dashboard.model_choice import choices_by_slug
from apps.dashboard.new_run_form import NewRunForm, backend_choices, label_of
from apps.dashboard.page_views import PageRequest, page
from apps.environments.additions import merge_additions
from apps.environments.folders import roots_of
from apps.environments.models import Template
from apps.environments.templates import based_on, visible_templates
from apps.lifecycle.start import start_run
from apps.lifecycle.tour import start_tour
from apps.policy.network import RunNetwork
from apps.policy.versions import current_policy
from apps.runs.creation import NewEnvironment
from apps.runs.models import Run
from apps.vault.models import Vault
from apps.vault.selectors import attachable_vaults

DEFAULT_NETWORK = (
    "The default is disabled. With a repository it is enabled, if the policy lets package registries be read "
    "and doesn't allow every host."
)


@page("GET", "POST")
def new_run(request: PageRequest) -> HttpResponse:
    projects = {project.slug: project for project in request.access.projects(Role.MEMBER)}
    if not projects:
        raise Forbidden("Starting a run needs the role member in a project.")
    project_ids = [project.id for project in projects.values()]
    templates = visible_templates(request.access).filter(project_id__in=project_ids).order_by("id").in_bulk()
    vaults = attachable_vaults(request.access)
    models = choices_by_slug(projects.values())
    form = _build_form(request, projects, templates, vaults, {slug: each.suggested for slug, each in models.items()})
    if form.is_valid():
        with form.showing_errors():
            project = projects[form.cleaned_data["project"]]
            template = templates.get(form.cleaned_data["template"])
            attached = [vault for vault in vaults if vault.id in form.cleaned_data["vaults"]]
            _require_same_project(project, template, attached)
            environment = _environment(form, template)
            if _needs_registries(form, template, environment) and _opens_little_else(project):
                environment = replace(environment, network=RunNetwork(access="enabled"))
            new = form.new_run(environment)
            run = start_run(access=request.access, project_id=project.id, new=new)
            return redirect("run", run.id)
    roots: set[str] = set()
    for project_id in project_ids:
        roots.update(roots_of(project_id))
    context = {"form": form, "templates": templates.values(), "roots": sorted(roots), "models": models}
    return render(request, "runs/new.html", context, status=form.status)


@page("POST")
def tour(request: PageRequest) -> HttpResponse:
    project = request.access.project(request.POST.get("project", ""))
    run = start_tour(access=request.access, project_id=project.id)
    return redirect("run", run.id)


def _build_form(
    request: PageRequest,
    projects: dict[str, Project],
    templates: dict[str, Template],
    vaults: Iterable[Vault],
    model_by_slug: dict[str, str],
) -> NewRunForm:
    linked_template = templates.get(request.GET.get("template", ""))
    slug_in_view = linked_template.project.slug if linked_template else _project_in_view(request, projects)
    initial = {
        "project": slug_in_view,
        "model": model_by_slug[slug_in_view],
        "template": linked_template.id if linked_template else None,
    }

    def choice(row: Template | Vault) -> tuple[str, str]:
        label = label_of(row)
        if len(projects) > 1:
            label += f" in {row.project.slug}"
        return row.id, label

    form = NewRunForm(request.POST or None, request.FILES or None, initial=initial)
    form.set_choices("project", as_choices(projects))
    # With these two attributes, page.js suggests another model when the person chooses another project.
    form.fields["project"].widget.attrs["data-models"] = json.dumps(model_by_slug)
    form.fields["model"].widget.attrs["data-suggested"] = model_by_slug.get(form["project"].value(), "")
    form.fields["network"].help_text = DEFAULT_NETWORK
    form.set_choices("backend", [("", "The project's default"), *backend_choices(projects.values())])
    form.set_choices("template", [("", "None"), *map(choice, templates.values())])
    form.set_choices("vaults", map(choice, vaults))
    return form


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


def _needs_registries(form: NewRunForm, template: Template | None, environment: NewEnvironment) -> bool:
    """Return whether this is work on a repository, which installs packages, and nobody has chosen its network."""
    is_chosen = "network" in form.changed_parts() or (template is not None and template.environment.is_network_set)
    return bool(environment.repositories) and not is_chosen


def _opens_little_else(project: Project) -> bool:
    _, policy = current_policy(project.id)
    return policy.network.registries and policy.network.unlisted != "allow"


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
