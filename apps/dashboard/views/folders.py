"""The folders on the server that a project's runs may use."""

import os

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.backups.exposure import require_no_key_backups_in
from apps.core.errors import Forbidden
from apps.dashboard.forms import Form
from apps.dashboard.page_views import PageRequest, page
from apps.environments.folders import add_root, may_add_roots, remove_root


class RootForm(Form):
    path = forms.CharField(
        label="Folder on the server", max_length=1024, widget=forms.TextInput({"placeholder": "/srv/projects"})
    )


@page("GET", "POST")
def folders(request: PageRequest, slug: str) -> HttpResponse:
    access = request.access
    project = access.project(slug, Role.ADMIN)
    if root_id := request.POST.get("remove"):
        remove_root(project=project, root_id=root_id.replace("\0", ""), actor=access.user)
        messages.success(request, "Removed the folder. Runs that have it mounted can't start another turn.")
        return redirect("folders", slug)
    form = RootForm(request.POST or None)
    may_add = may_add_roots(access)
    if form.is_valid():
        if not may_add:
            raise Forbidden("Listing a folder of the server needs the role admin in every project.")
        with form.showing_errors():
            require_no_key_backups_in(form.cleaned_data["path"])
            add_root(project=project, path=form.cleaned_data["path"], actor=access.user)
            messages.success(request, "Listed the folder.")
            return redirect("folders", slug)
    roots = [(root, os.path.isdir(root.path)) for root in project.folder_roots.order_by("path")]
    context = {"project": project, "roots": roots, "form": form if may_add else None}
    return render(request, "projects/folders.html", context, status=form.status)
