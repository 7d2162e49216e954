"""The policy's editor, its history, and trying a command against it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.core.errors import BadRequest
from apps.core.hosts import clean_host, host_entry, is_address
from apps.dashboard.forms import Form, Lines, Text
from apps.dashboard.guard import PageRequest, page
from apps.policy import document
from apps.policy.decide import try_command
from apps.policy.document import ApprovalPolicy, Policy, SandboxMode, differences
from apps.policy.versions import check_rules, current_policy, policy_version, save_policy

HISTORY = 20
EXAMPLE_RULE = 'prefix_rule(pattern=["git", "push"], decision="prompt", justification="It publishes.")'
NETWORK_FIELDS = ("allow", "deny", "unlisted", "hosts")


def _mapping(line: str) -> tuple[str, str]:
    if len(words := line.replace("=", " ").split()) != 2:
        raise ValueError("type a name and then its address, as in git.internal 10.0.0.5")
    words = words[::-1] if is_address(words[0]) and not is_address(words[1]) else words  # as in /etc/hosts
    return clean_host(words[0]), document.ip_address(words[1])


class ExplainedHosts(Lines):
    def entry(self, text: str, comment: str) -> tuple[str, str]:
        return super().entry(text, comment), comment.strip()


class PolicyForm(Form):
    based_on = forms.IntegerField(required=False, widget=forms.HiddenInput)
    sandbox_mode = forms.ChoiceField(
        widget=forms.RadioSelect,
        choices=[
            (SandboxMode.READ_ONLY, "read-only: every write to the workspace needs an escalation"),
            (SandboxMode.WORKSPACE_WRITE, "workspace-write: only protected paths, such as .git, need one"),
            (SandboxMode.FULL_ACCESS, "danger-full-access: the whole workspace is writable, and still nothing else"),
        ],
    )
    protected_paths = Lines(
        document.protectable,
        label="More protected paths",
        rows=2,
        placeholder=".github/workflows",
        help_text=f"One a line, besides {', '.join(document.PROTECTED_NAMES)}. Each only where it exists.",
    )
    approval_policy = forms.ChoiceField(
        widget=forms.RadioSelect,
        choices=[
            (ApprovalPolicy.ON_REQUEST, "on-request: escalations and 'prompt' rules wait for a reviewer"),
            (ApprovalPolicy.UNTRUSTED, "untrusted: whatever no rule allows waits too"),
            (ApprovalPolicy.NEVER, "never: nothing waits, and what would is denied"),
        ],
    )
    approval_timeout_seconds = forms.IntegerField(
        label="Seconds to decide",
        min_value=1,
        max_value=document.MAX_APPROVAL_SECONDS,
        help_text="After this a request expires as denied. A day is 86400.",
    )
    approvals_required = forms.IntegerField(label="People who must approve", min_value=1, required=False)
    artifact_review = forms.BooleanField(
        required=False, label="Hold artifacts and changes until a reviewer approves them"
    )
    rules = Text(
        rows=8,
        code=True,
        required=False,
        strip=False,
        max_length=document.MAX_RULES_LENGTH,
        placeholder=EXAMPLE_RULE,
        help_text=f"As in Codex's .rules files, such as {EXAMPLE_RULE}. The strictest match wins.",
    )
    allow = ExplainedHosts(
        host_entry,
        commas=True,
        label="Allowed hosts",
        rows=4,
        placeholder="api.example.com  # why it is needed",
        help_text="host (ports 80 and 443) or host:port. *.x covers subdomains, and **.x also x. After #, say why.",
    )
    deny = Lines(host_entry, commas=True, label="Denied hosts", rows=4, help_text="No approval lifts a denial.")
    unlisted = forms.ChoiceField(
        label="Other hosts",
        required=False,
        choices=[("ask", "ask: hold the connection for a reviewer"), ("deny", "deny"), ("allow", "allow")],
    )
    setup_network = forms.ChoiceField(
        label="During setup",
        required=False,
        choices=[
            ("registries", "registries: package indexes and git hosts too"),
            ("public", "public: any host that isn't denied"),
            ("none", "none: no network"),
        ],
    )
    hosts = Lines(
        _mapping,
        commas=True,
        label="Private addresses",
        rows=2,
        placeholder="git.internal 10.0.0.5",
        help_text="A name and its address: the only way to a private one. The name must still be allowed.",
    )

    def clean_rules(self) -> str:
        try:
            check_rules(Policy(rules=self.cleaned_data["rules"]))
        except BadRequest as error:
            raise forms.ValidationError(error.message) from error
        return self.cleaned_data["rules"]

    def applied_to(self, policy: Policy) -> Policy:
        """What the request doesn't mention stays. A browser leaves out an unticked box, but sends `based_on`."""
        sent = {*self.data, *["artifact_review"] * ("based_on" in self.data)} - {"based_on"}
        given = {name: value for name, value in self.cleaned_data.items() if name in sent}
        if "allow" in given:
            given["host_notes"] = {entry: {"why": why} for entry, why in reversed(given["allow"])}
            given["allow"] = [entry for entry, _ in given["allow"]]
        if "hosts" in given:
            given["hosts"] = dict(given["hosts"])
        network = policy.network.model_dump() | {name: given.pop(name) for name in NETWORK_FIELDS if name in given}
        return Policy.model_validate(policy.model_dump() | given | {"network": network})


@page("GET", "POST")
def editor(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.ADMIN)
    number, current = current_policy(project.id)
    restored = request.GET.get("from", "")
    shown = _numbered(project.id, int(restored)) if restored.isdecimal() and len(restored) < 10 else current
    form = PolicyForm(request.POST or None, initial={**_as_typed(shown), "based_on": number})
    if form.is_valid():
        with form.showing_errors():
            based_on = form.cleaned_data["based_on"]
            save_policy(project=project, policy=form.applied_to(current), actor=request.access.user, based_on=based_on)
            messages.success(request, "Saved the policy.")
            return redirect("policy", slug)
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


def _numbered(project_id: str, number: int) -> Policy:
    return Policy.model_validate(policy_version(project_id, number).document)


def _as_typed(policy: Policy) -> dict[str, Any]:
    network, whys = policy.network, {entry: note.why for entry, note in policy.host_notes.items() if note.why}
    lists = {
        "protected_paths": policy.protected_paths,
        "allow": [f"{entry}  # {whys[entry]}" if entry in whys else entry for entry in network.allow],
        "deny": network.deny,
        "hosts": [f"{name} {address}" for name, address in network.hosts.items()],
    }
    return {
        **policy.model_dump(),
        "unlisted": network.unlisted,
        **{name: "\n".join(each) for name, each in lists.items()},
    }
