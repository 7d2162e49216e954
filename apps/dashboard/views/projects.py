from django import forms
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.members import set_roles
from apps.accounts.models import Role
from apps.core.errors import Forbidden
from apps.dashboard.forms import Form
from apps.dashboard.page_views import PageRequest, page
from apps.policy.new_projects import create_with_first_policy


class ProjectForm(Form):
    slug = forms.CharField(label="Name", max_length=50, help_text="Lower-case letters, digits, - and _.")


@page("GET", "POST")
def projects(request: PageRequest) -> HttpResponse:
    access = request.access
    form = ProjectForm(request.POST or None)
    is_admin = bool(access.project_ids(Role.ADMIN))
    if request.method == "POST" and not is_admin:
        raise Forbidden("Making a project needs the role admin in another one.")
    if form.is_valid():
        with form.showing_errors(), transaction.atomic():
            project = create_with_first_policy(slug=form.cleaned_data["slug"], actor=access.user)
            set_roles(user=access.user, project=project, roles=[Role.ADMIN], actor=access.user)
            return redirect("people", project.slug)
    memberships = access.user.memberships.select_related("project").order_by("project__slug")
    context = {"memberships": memberships, "form": form if is_admin else None}
    return render(request, "projects/list.html", context, status=form.status)
