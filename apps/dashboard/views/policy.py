"""The policy's editor, its history, and trying a command against it."""

import hashlib
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.dashboard.guard import PageRequest, page
from apps.dashboard.policy_form import PolicyForm, as_typed
from apps.insights.replay import replay
from apps.insights.suggestions import suggestions_for
from apps.policy.decide import try_command
from apps.policy.document import Policy, differences
from apps.policy.models import ProposalStatus
from apps.policy.proposals import change_policy, decide_proposal, get_proposal
from apps.policy.versions import current_policy, policy_version

HISTORY = 20


@page("GET", "POST")
def editor(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.ADMIN)
    number, current = current_policy(project.id)
    restored = request.GET.get("from", "")
    shown = _numbered(project.id, int(restored)) if restored.isdecimal() and len(restored) < 10 else current
    if example_id := request.GET.get("suggested"):
        shown = next(
            (each.added_to(current) for each in suggestions_for(project.id) if each.example_id == example_id), current
        )
    effect: dict[str, Any] = {}
    form = PolicyForm(request.POST or None, initial={**as_typed(shown), "based_on": number})
    if form.is_valid():
        with form.showing_errors():
            based_on, draft = form.cleaned_data["based_on"], form.applied_to(current)
            effect = _unseen_effect(project.id, draft, request.POST.get("seen")) if based_on == number else {}
            if not effect:
                waits = change_policy(project=project, policy=draft, actor=request.access.user, based_on=based_on)
                messages.success(request, "It waits for a second admin." if waits else "Saved the policy.")
                return redirect("proposal", slug, waits.id) if waits else redirect("policy", slug)
        if form.cleaned_data["based_on"] not in (None, number):  # told once, the author may save over it
            form.data = {**request.POST.dict(), "based_on": number}
            form.add_error(None, "Its history is below. Save again to replace it with yours.")
    versions = list(project.policy_versions.order_by("-number")[: HISTORY + 1])
    policies = [*(Policy.model_validate(each.document) for each in versions), Policy()]
    history = [
        (each, differences(policies[index + 1], policies[index])) for index, each in enumerate(versions[:HISTORY])
    ]
    context = {
        "project": project,
        "form": form,
        "version": number,
        "policy": current,
        "history": history,
        "is_restored": shown is not current,
        "proposals": project.proposals.filter(status=ProposalStatus.PENDING).order_by("id"),
        **effect,
    }
    return render(request, "projects/policy.html", context, status=form.status)


@page("POST")
def check(request: PageRequest, slug: str) -> HttpResponse:
    """Against the policy as it stands in the editor, saved or not."""
    project, form = request.access.project(slug, Role.ADMIN), PolicyForm(request.POST)
    command, ruling = request.POST.get("command", "").replace("\r\n", "\n")[:100_000], None
    if form.is_valid() and command.strip():
        with form.showing_errors():
            ruling = try_command(
                form.applied_to(current_policy(project.id)[1]), command, escalated="escalated" in request.POST
            )
    return render(request, "projects/policy_check.html", {"form": form, "ruling": ruling})


@page("GET")
def version(request: PageRequest, slug: str, number: int) -> HttpResponse:
    project = request.access.project(slug)
    found = policy_version(project.id, number)
    policy = Policy.model_validate(found.document)
    context = {
        "project": project,
        "shown": found,
        "policy": policy,
        "changes": differences(_numbered(project.id, number - 1), policy) if number else [],
        "latest": current_policy(project.id)[0],
    }
    return render(request, "projects/policy_version.html", context)


@page("GET", "POST")
def proposal(request: PageRequest, slug: str, proposal_id: str) -> HttpResponse:
    access, project = request.access, request.access.project(slug, Role.ADMIN)
    if request.method == "POST":
        decide_proposal(
            access=access, project=project, proposal_id=proposal_id, approves=request.POST.get("decision") == "approve"
        )
        return redirect("proposal", slug, proposal_id)
    found = get_proposal(project, proposal_id)
    draft = Policy.model_validate(found.document)
    context = {
        "project": project,
        "proposal": found,
        "is_own": found.author_id == access.user.id,
        "changes": differences(_numbered(project.id, found.based_on), draft),
        "replay": replay(project.id, draft) if found.status == ProposalStatus.PENDING else None,
    }
    return render(request, "projects/policy_proposal.html", context)


def _unseen_effect(project_id: str, draft: Policy, seen: str | None) -> dict[str, Any]:
    """A draft that would change past answers is saved only once its author has been shown them."""
    digest = hashlib.sha256(draft.model_dump_json().encode()).hexdigest()
    return {"replay": found, "seen": digest} if seen != digest and (found := replay(project_id, draft)).changed else {}


def _numbered(project_id: str, number: int) -> Policy:
    return Policy.model_validate(policy_version(project_id, number).document)
