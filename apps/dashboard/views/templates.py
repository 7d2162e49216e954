"""Environment templates."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import filesizeformat

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.core.errors import Forbidden, NotFound
from apps.dashboard.environment_form import NETWORKS, EnvironmentForm, as_typed
from apps.dashboard.guard import PageRequest, page
from apps.environments import templates
from apps.environments.folders import roots_of
from apps.environments.manifest import NewEnvironment
from apps.environments.models import Template
from apps.environments.shapes import EnvironmentConfig


class TemplateForm(EnvironmentForm):
    name = forms.CharField(max_length=256)
    removed = forms.MultipleChoiceField(
        label="Its files. Tick those to remove",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        error_messages={"invalid_choice": "The template was changed meanwhile. Tick the files again."},
    )

    def describe(self, environment: EnvironmentConfig) -> None:
        """Fit the form to the template that it edits."""
        self.lock_what_it_cannot_hold(environment)
        if environment.network.blocked_domains:
            self.offer("network", [("", str(environment.network))])
        files = [(each, each.path) for each in environment.files]
        files += [(each, f"An archive, unpacked into {each.path}") for each in environment.archives]
        self.offer("removed", [(each.id, f"{label} ({filesizeformat(each.size)})") for each, label in files])

    def settings(self) -> templates.Given:
        given = self.given()
        is_blank = not self.cleaned_data["network"] and not self.cleaned_data["domains"]
        if is_blank and not self.fields["network"].disabled:
            given["is_network_set"] = False
        return given


@page("GET")
def template_list(request: PageRequest, slug: str) -> HttpResponse:
    access, project = request.access, request.access.project(slug)
    listed = templates.visible_templates(access).filter(project=project).order_by("id")
    context = {
        "project": project,
        "templates": [(each, templates.may_change(access, each)) for each in listed],
        "is_member": access.has(project.id, Role.MEMBER),
    }
    return render(request, "projects/templates.html", context)


@page("GET", "POST")
def template(request: PageRequest, slug: str, template_id: str = "") -> HttpResponse:
    """Without an id, a new one."""
    access, project = request.access, request.access.project(slug, Role.MEMBER)
    old = templates.get_template(access, template_id) if template_id else None
    if old and old.project_id != project.id:
        raise NotFound(f"There is no template '{template_id}'.")
    if old and not templates.may_change(access, old):
        raise Forbidden(templates.NOT_THEIRS)
    if old and request.POST.get("action") == "delete":
        templates.delete_template(access=access, template_id=old.id)
        messages.success(request, "Deleted the template. Runs that started from it keep their copy.")
        return redirect("templates", slug)
    initial = {"name": old.name, **as_typed(old.environment)} if old else {}
    form = TemplateForm(request.POST or None, request.FILES or None, initial=initial)
    form.offer("network", [("", "Not set: each run chooses, and by default has none"), *NETWORKS])
    if old:
        form.describe(old.environment)
    if form.is_valid():
        with form.showing_errors():
            _save(access, project.id, old, form)
            messages.success(request, "Saved the template.")
            return redirect("templates", slug)
    context = {"project": project, "form": form, "template": old, "roots": roots_of(project.id)}
    return render(request, "projects/template.html", context, status=form.status)


def _save(access: Access, project_id: str, old: Template | None, form: TemplateForm) -> None:
    name, given = form.cleaned_data["name"], form.settings()
    if old is None:
        templates.create_template(access=access, project_id=project_id, name=name, new=NewEnvironment(**given))
        return
    added: templates.Given = {part: given.pop(part) for part in ("files", "archives") if part in given}
    removed_ids = form.cleaned_data["removed"]
    templates.update_template(
        access=access, template_id=old.id, given=given, added=added, removed_ids=removed_ids, name=name
    )
