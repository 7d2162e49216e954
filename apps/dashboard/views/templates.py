"""A project's environment templates: listing, creating and editing them."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.core.errors import Forbidden, NotFound
from apps.dashboard.environment_form import NETWORKS, EnvironmentForm, file_choices, initial_values
from apps.dashboard.page_views import PageRequest, page
from apps.environments import templates
from apps.environments.config_types import EnvironmentConfig
from apps.environments.folders import roots_of
from apps.environments.manifest import NewEnvironment
from apps.environments.models import Template


class TemplateForm(EnvironmentForm):
    name = forms.CharField(max_length=256)
    removed = forms.MultipleChoiceField(
        label="Its files. Tick those to remove",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        error_messages={"invalid_choice": "The template was changed meanwhile. Tick the files again."},
    )

    def fit_to(self, environment: EnvironmentConfig) -> None:
        """Fit the form to the template that it edits."""
        self.disable_parts_that_do_not_fit(environment)
        if environment.network.blocked_domains:
            self.set_choices("network", [("", str(environment.network))])
        self.set_choices("removed", file_choices(environment))

    def changed_parts(self) -> templates.GivenFields:
        """A template can also leave the network to each run, which is what blank fields mean."""
        parts = super().changed_parts()
        is_blank = not self.cleaned_data["network"] and not self.cleaned_data["domains"]
        if is_blank and not self.fields["network"].disabled:
            parts["is_network_set"] = False
        return parts


@page("GET")
def template_list(request: PageRequest, slug: str) -> HttpResponse:
    access = request.access
    project = access.project(slug)
    listed = templates.visible_templates(access).filter(project=project).order_by("id")
    context = {
        "project": project,
        "templates": [(each, templates.may_change(access, each)) for each in listed],
        "is_member": access.has(project.id, Role.MEMBER),
    }
    return render(request, "projects/templates.html", context)


@page("GET", "POST")
def template(request: PageRequest, slug: str, template_id: str = "") -> HttpResponse:
    """Edit or delete the template with this id. Without an id, create one."""
    access = request.access
    project = access.project(slug, Role.MEMBER)
    old = templates.get_template(access, template_id) if template_id else None
    if old and old.project_id != project.id:
        raise NotFound(f"There is no template '{template_id}'.")
    if old and not templates.may_change(access, old):
        raise Forbidden(templates.ONLY_OWNER_MAY_CHANGE)
    if old and request.POST.get("action") == "delete":
        templates.delete_template(access=access, template_id=old.id)
        messages.success(request, "Deleted the template. Runs that started from it keep their copy.")
        return redirect("templates", slug)
    initial = {"name": old.name, **initial_values(old.environment)} if old else {}
    form = TemplateForm(request.POST or None, request.FILES or None, initial=initial)
    form.set_choices("network", [("", "Not set: each run chooses"), *NETWORKS])
    if old:
        form.fit_to(old.environment)
    if form.is_valid():
        with form.showing_errors():
            _save(access, project.id, old, form)
            messages.success(request, "Saved the template.")
            return redirect("templates", slug)
    context = {"project": project, "form": form, "template": old, "roots": roots_of(project.id)}
    return render(request, "projects/template.html", context, status=form.status)


def _save(access: Access, project_id: str, old: Template | None, form: TemplateForm) -> None:
    name = form.cleaned_data["name"]
    parts = form.changed_parts()
    if old is None:
        templates.create_template(access=access, project_id=project_id, name=name, new=NewEnvironment(**parts))
        return
    # Files and archives are added to the template's own. Any other part replaces the template's.
    added: templates.GivenFields = {}
    for part in ("files", "archives"):
        if part in parts:
            added[part] = parts.pop(part)
    removed_ids = form.cleaned_data["removed"]
    templates.update_template(
        access=access, template_id=old.id, given=parts, added=added, removed_ids=removed_ids, name=name
    )
