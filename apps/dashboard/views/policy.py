"""The policy's editor, its history, and trying a command against it."""

import hashlib
import json
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Project, Role
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.policy_form import PolicyForm, initial_values
from apps.dashboard.query_values import whole_number
from apps.insights.replay import replay
from apps.insights.suggestions import suggestions_for
from apps.policy.decide import try_command
from apps.policy.document import Policy, differences
from apps.policy.models import PolicyVersion, ProposalStatus
from apps.policy.presets import PRESETS, matching_preset
from apps.policy.proposals import change_policy, decide_proposal, get_proposal
from apps.policy.versions import current_policy, policy_version

SHOWN_VERSIONS = 20
MAX_TRIED_COMMAND_LENGTH = 100_000


@page("GET", "POST")
def editor(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.ADMIN)
    number, current = current_policy(project.id)
    shown = _policy_to_edit(request, project.id, current)
    unseen_effect: dict[str, Any] = {}
    form = PolicyForm(request.POST or None, initial={**initial_values(shown), "based_on": number})
    if form.is_valid():
        based_on = form.cleaned_data["based_on"]
        with form.showing_errors():
            draft = form.applied_to(current)
            if based_on == number:
                unseen_effect = _unseen_effect(project.id, draft, request.POST.get("seen"))
            if not unseen_effect:
                return _save(request, project, draft, based_on)
        if based_on not in (None, number):
            # Someone else has changed the policy meanwhile. Once told of that, the author may save over it.
            form.data = {**request.POST.dict(), "based_on": number}
            form.add_error(None, "Its history is below. Save again to replace it with yours.")
    context = {
        "project": project,
        "form": form,
        "version": number,
        "policy": current,
        "presets": [(preset, json.dumps(preset.settings)) for preset in PRESETS],
        "matching_preset": matching_preset(current),
        "history": _history(project),
        "is_restored": shown is not current,
        "proposals": project.proposals.filter(status=ProposalStatus.PENDING).order_by("id"),
        **unseen_effect,
    }
    return render(request, "projects/policy.html", context, status=form.status)


@page("POST")
def check(request: PageRequest, slug: str) -> HttpResponse:
    """Try a command against the policy as it stands in the editor, saved or not."""
    project = request.access.project(slug, Role.ADMIN)
    form = PolicyForm(request.POST)
    command = request.POST.get("command", "").replace("\r\n", "\n")[:MAX_TRIED_COMMAND_LENGTH]
    ruling = None
    if form.is_valid() and command.strip():
        with form.showing_errors():
            _, current = current_policy(project.id)
            ruling = try_command(form.applied_to(current), command, escalated="escalated" in request.POST)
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
        "changes": differences(_policy_of_version(project.id, number - 1), policy) if number else [],
        "latest": current_policy(project.id)[0],
    }
    return render(request, "projects/policy_version.html", context)


@page("GET", "POST")
def proposal(request: PageRequest, slug: str, proposal_id: str) -> HttpResponse:
    access = request.access
    project = access.project(slug, Role.ADMIN)
    if request.method == "POST":
        approves = request.POST.get("decision") == "approve"
        decide_proposal(access=access, project=project, proposal_id=proposal_id, approves=approves)
        return redirect("proposal", slug, proposal_id)
    found = get_proposal(project, proposal_id)
    draft = Policy.model_validate(found.document)
    context = {
        "project": project,
        "proposal": found,
        "is_own": found.author_id == access.user.id,
        "changes": differences(_policy_of_version(project.id, found.based_on), draft),
        "replay": replay(project.id, draft) if found.status == ProposalStatus.PENDING else None,
    }
    return render(request, "projects/policy_proposal.html", context)


def _policy_to_edit(request: PageRequest, project_id: str, current: Policy) -> Policy:
    """Return the current policy, unless the link names an earlier version or a suggestion to add."""
    policy = current
    restored_number = whole_number(request.GET.get("from", ""))
    if restored_number is not None:
        policy = _policy_of_version(project_id, restored_number)
    if example_id := request.GET.get("suggested"):
        for suggestion in suggestions_for(project_id):
            if suggestion.example_id == example_id:
                return suggestion.added_to(current)
        return current
    return policy


def _save(request: PageRequest, project: Project, draft: Policy, based_on: int | None) -> HttpResponse:
    proposed = change_policy(project=project, policy=draft, actor=request.access.user, based_on=based_on)
    if proposed:
        messages.success(request, "It waits for a second admin.")
        return redirect("proposal", project.slug, proposed.id)
    messages.success(request, "Saved the policy.")
    return redirect("policy", project.slug)


def _unseen_effect(project_id: str, draft: Policy, seen_digest: str | None) -> dict[str, Any]:
    """Return the context that shows which past answers the draft would change, unless its author has seen that.

    A draft that would change past answers is saved only once its author has been shown them.
    """
    digest = hashlib.sha256(draft.model_dump_json().encode()).hexdigest()
    if digest == seen_digest:
        return {}
    replayed = replay(project_id, draft)
    if not replayed.changed:
        return {}
    return {"replay": replayed, "seen": digest}


def _history(project: Project) -> list[tuple[PolicyVersion, list[str]]]:
    """Return the latest versions, each with its differences from the one before it."""
    versions = list(project.policy_versions.order_by("-number")[: SHOWN_VERSIONS + 1])
    policies = [Policy.model_validate(each.document) for each in versions]
    policies.append(Policy())  # the first version is compared with the defaults
    history = []
    for index, shown in enumerate(versions[:SHOWN_VERSIONS]):
        history.append((shown, differences(policies[index + 1], policies[index])))
    return history


def _policy_of_version(project_id: str, number: int) -> Policy:
    return Policy.model_validate(policy_version(project_id, number).document)
