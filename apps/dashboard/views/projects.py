from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.members import create_project, set_roles
from apps.accounts.models import Role
from apps.core.errors import Forbidden
from apps.dashboard.forms import Form
from apps.dashboard.guard import PageRequest, page
from apps.policy.document import MAX_APPROVAL_SECONDS, ApprovalPolicy, Policy, SandboxMode
from apps.policy.versions import current_policy, save_policy


class ProjectForm(Form):
    slug = forms.CharField(label="Name", max_length=50, help_text="Lower-case letters, digits, - and _.")


class PolicyForm(Form):
    sandbox_mode = forms.ChoiceField(
        widget=forms.RadioSelect,
        choices=[
            (SandboxMode.READ_ONLY, "read-only: every write to the workspace needs an escalation"),
            (SandboxMode.WORKSPACE_WRITE, "workspace-write: only protected paths, such as .git, need one"),
            (SandboxMode.FULL_ACCESS, "danger-full-access: the whole workspace is writable, and still nothing else"),
        ],
    )
    approval_policy = forms.ChoiceField(
        widget=forms.RadioSelect,
        choices=[
            (ApprovalPolicy.ON_REQUEST, "on-request: escalations wait for a reviewer"),
            (ApprovalPolicy.UNTRUSTED, "untrusted: every command, patch and typed input waits too"),
            (ApprovalPolicy.NEVER, "never: nothing waits, and escalations are denied"),
        ],
    )
    approval_timeout_seconds = forms.IntegerField(
        label="Seconds to decide",
        min_value=1,
        max_value=MAX_APPROVAL_SECONDS,
        help_text="After this a request expires as denied. A day is 86400.",
    )


@page("GET", "POST")
def projects(request: PageRequest) -> HttpResponse:
    access, form = request.access, ProjectForm(request.POST or None)
    is_admin = bool(access.project_ids(Role.ADMIN))
    if request.method == "POST" and not is_admin:
        raise Forbidden("Making a project needs the role admin in another one.")
    if form.is_valid():
        with form.showing_errors(), transaction.atomic():
            project = create_project(slug=form.cleaned_data["slug"], actor=access.user)
            set_roles(user=access.user, project=project, roles=[Role.ADMIN], actor=access.user)
            return redirect("people", project.slug)
    memberships = access.user.memberships.select_related("project").order_by("project__slug")
    context = {"memberships": memberships, "form": form if is_admin else None}
    return render(request, "projects/list.html", context, status=form.status)


@page("GET", "POST")
def policy(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.ADMIN)
    version, current = current_policy(project.id)
    form = PolicyForm(request.POST or None, initial=current.model_dump())
    if form.is_valid():
        changed = Policy.model_validate(current.model_dump() | form.cleaned_data)
        save_policy(project=project, policy=changed, actor=request.access.user)
        messages.success(request, "Saved the policy.")
        return redirect("policy", slug)
    context = {"project": project, "form": form, "version": version}
    return render(request, "projects/policy.html", context, status=form.status)
