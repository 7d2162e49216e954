"""The toolchains outside /usr that a project's sandboxes get."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.backups.exposure import require_no_key_backups_in
from apps.core.errors import Forbidden
from apps.dashboard.forms import Form
from apps.dashboard.page_views import PageRequest, page
from apps.environments.folders import may_add_roots
from apps.environments.toolchains import add_toolchain, mount_problem, remove_toolchain


class ToolchainForm(Form):
    path = forms.CharField(
        label="Toolchain's folder on the server",
        max_length=1024,
        widget=forms.TextInput({"placeholder": "/opt/go"}),
        help_text="For Rust, give the .cargo folder. For pyenv, give the .pyenv folder.",
    )
    bin_folders = forms.CharField(
        label="Its folders for PATH",
        required=False,
        max_length=4096,
        widget=forms.TextInput({"placeholder": "bin"}),
        help_text="Folders inside it, with colons between them. If you give none, its shims and bin are used.",
    )


@page("GET", "POST")
def toolchains(request: PageRequest, slug: str) -> HttpResponse:
    access = request.access
    project = access.project(slug, Role.ADMIN)
    if toolchain_id := request.POST.get("remove"):
        remove_toolchain(project=project, toolchain_id=toolchain_id.replace("\0", ""), actor=access.user)
        messages.success(request, "Removed the toolchain. Each run loses it at its next command.")
        return redirect("toolchains", slug)
    form = ToolchainForm(request.POST or None)
    may_add = may_add_roots(access)
    if form.is_valid():
        if not may_add:
            raise Forbidden("Listing a toolchain of the server needs the role admin in every project.")
        path = form.cleaned_data["path"]
        bin_folders = [name for name in form.cleaned_data["bin_folders"].split(":") if name.strip()]
        with form.showing_errors():
            require_no_key_backups_in(path)
            add_toolchain(project=project, path=path, bin_folders=bin_folders, actor=access.user)
            messages.success(request, "Listed the toolchain. Each run gets it at its next command.")
            return redirect("toolchains", slug)
    rows = []
    for toolchain in project.toolchains.order_by("created_at"):
        layout = toolchain.layout
        problems = [problem for folder in layout.folders if (problem := mount_problem(folder))]
        rows.append((toolchain, layout, problems))
    context = {"project": project, "rows": rows, "form": form if may_add else None}
    return render(request, "projects/toolchains.html", context, status=form.status)
