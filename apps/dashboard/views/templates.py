"""Environment templates."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.core.errors import Forbidden, NotFound
from apps.dashboard.environment_form import NETWORKS, EnvironmentForm, as_typed
from apps.dashboard.guard import PageRequest, page
from apps.environments import templates
from apps.environments.folders import roots_of
from apps.environments.manifest import NewEnvironment


class TemplateForm(EnvironmentForm):
    name = forms.CharField(max_length=256)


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
    form.offer("network", [("", "Not set"), *NETWORKS])
    if old:
        form.lock_what_it_cannot_hold(old.environment)
    if form.is_valid():
        with form.showing_errors():
            name = form.cleaned_data["name"]
            if old:
                templates.update_template(access=access, template_id=old.id, given=form.given(), name=name)
            else:
                templates.create_template(
                    access=access, project_id=project.id, name=name, new=NewEnvironment(**form.given())
                )
            return redirect("templates", slug)
    context = {"project": project, "form": form, "template": old, "roots": roots_of(project.id)}
    return render(request, "projects/template.html", context, status=form.status)
