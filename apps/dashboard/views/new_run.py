from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.core.errors import Forbidden
from apps.core.paths import WORKSPACE
from apps.dashboard.forms import Form, Text, same
from apps.dashboard.guard import PageRequest, page
from apps.harness.tour import start_tour
from apps.llm import playbook
from apps.llm.endpoints import endpoint_for
from apps.policy.document import ApprovalPolicy, SandboxMode
from apps.runs.content import AgentConfig, Part, SetupCommand
from apps.runs.creation import NewEnvironment, NewRun, create_run

AS_THE_PROJECT = ("", "As the project's policy says")


class ManyFiles(forms.FileInput):
    allow_multiple_selected = True


class NewRunForm(Form):
    task = Text(
        rows=7, help_text="For the model playbook: one command a line. Start a line with ! to ask for escalation."
    )
    model = forms.CharField(
        max_length=200, help_text="playbook is built in. Any other name goes to the project's endpoint."
    )
    project = forms.ChoiceField()
    uploads = forms.Field(
        label="Files", required=False, widget=ManyFiles, help_text="Put in /workspace. Up to 5 MiB each, 10 MiB in all."
    )
    setup = Text(
        label="Setup commands",
        required=False,
        code=True,
        max_length=25_000,
        placeholder="tar xf project.tar.gz",
        help_text="One script. It runs first, offline, before any path is protected, and stops at the first failure.",
    )
    title = forms.CharField(required=False, max_length=100, help_text="By default, the task's first line.")
    instructions = Text(required=False, help_text="Added to the base prompt.")
    sandbox_mode = forms.ChoiceField(required=False, choices=[AS_THE_PROJECT, *same(SandboxMode)])
    approval_policy = forms.ChoiceField(required=False, choices=[AS_THE_PROJECT, *same(ApprovalPolicy)])


@page("GET", "POST")
def new_run(request: PageRequest) -> HttpResponse:
    projects = {project.slug: project for project in request.access.projects(Role.MEMBER)}
    if not projects:
        raise Forbidden("Starting a run needs the role member in a project.")
    endpoint = endpoint_for(next(iter(projects.values())).id)
    initial = {"model": (endpoint and endpoint.default_model) or playbook.NAME}
    form = NewRunForm(request.POST or None, request.FILES or None, initial=initial)
    form.offer("project", same(projects))
    if form.is_valid():
        with form.showing_errors():
            project = projects[form.cleaned_data["project"]]
            run = create_run(access=request.access, project_id=project.id, new=_new_run(form.cleaned_data))
            return redirect("run", run.id)
    return render(request, "runs/new.html", {"form": form}, status=form.status)


@page("POST")
def tour(request: PageRequest) -> HttpResponse:
    project = request.access.project(request.POST.get("project", ""))
    return redirect("run", start_tour(access=request.access, project_id=project.id).id)


def _new_run(given: dict[str, Any]) -> NewRun:
    setup = [SetupCommand(command=f"set -e\n{given['setup']}", cwd=WORKSPACE)] if given["setup"] else []
    files = [(file.name, file.read()) for file in given["uploads"] or []]
    return NewRun(
        agent=AgentConfig(model=given["model"], instructions=given["instructions"] or None),
        environment=NewEnvironment(files=files, setup_commands=setup),
        messages=[[Part(text=given["task"])]],
        title=given["title"],
        sandbox_mode=SandboxMode(given["sandbox_mode"]) if given["sandbox_mode"] else None,
        approval_policy=ApprovalPolicy(given["approval_policy"]) if given["approval_policy"] else None,
    )
