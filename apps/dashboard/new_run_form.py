"""The form that starts a run."""

from collections.abc import Iterable

from django import forms

from apps.accounts.models import Project
from apps.backends.selectors import backends_of
from apps.budgets.limits import ContainerSize, Persistence
from apps.dashboard.environment_form import EnvironmentForm
from apps.dashboard.forms import Dollars, Text, as_choices
from apps.environments.models import Template
from apps.policy.document import ApprovalPolicy, SandboxMode
from apps.runs.content import AgentConfig, Part
from apps.runs.creation import NewEnvironment, NewRun
from apps.runs.models import Harness
from apps.vault.models import Vault

PROJECT_DEFAULT = ("", "As the project's policy says")


class NewRunForm(EnvironmentForm):
    task = Text(
        rows=7, help_text="For the model playbook: one command a line. Start a line with ! to ask for escalation."
    )
    model = forms.CharField(
        max_length=200, help_text="Type its name, or choose one below. The name picks the endpoint."
    )
    project = forms.ChoiceField()
    harness = forms.ChoiceField(
        required=False,
        choices=[(each.value, each.label) for each in (Harness.SANDGATE, Harness.CODEX)],
        help_text="What runs the agent's loop. The sandbox and the approvals are the same for both.",
    )
    backend = forms.ChoiceField(
        required=False, help_text="Where its commands run. The project's Backends page compares them."
    )
    template = forms.ChoiceField(
        required=False,
        help_text="The run gets all that it has. What you give below is added, and replaces only what has its name.",
    )
    vaults = forms.MultipleChoiceField(required=False, widget=forms.CheckboxSelectMultiple)
    auto_review = forms.BooleanField(required=False, label="Auto-review its requests, if the project allows that")
    title = forms.CharField(required=False, max_length=100, help_text="By default, the task's first line.")
    instructions = Text(required=False, help_text="Added to the base prompt.")
    sandbox_mode = forms.ChoiceField(required=False, choices=[PROJECT_DEFAULT, *as_choices(SandboxMode)])
    approval_policy = forms.ChoiceField(required=False, choices=[PROJECT_DEFAULT, *as_choices(ApprovalPolicy)])
    container_size = forms.ChoiceField(required=False, choices=[("", "The default"), *as_choices(ContainerSize)])
    persistence = forms.ChoiceField(required=False, choices=[("", "As the project says"), *as_choices(Persistence)])
    spend_limit = Dollars(label="Spend limit, in dollars")
    expiry_minutes = forms.IntegerField(
        label="Expires after idle minutes", required=False, min_value=1, max_value=10**6
    )

    def new_run(self, environment: NewEnvironment) -> NewRun:
        values = self.cleaned_data
        return NewRun(
            agent=AgentConfig(model=values["model"], instructions=values["instructions"] or None),
            environment=environment,
            harness=Harness(values["harness"] or Harness.SANDGATE),
            backend=values["backend"],
            vault_ids=values["vaults"],
            auto_review=values["auto_review"],
            messages=[[Part(text=values["task"])]],
            title=values["title"],
            sandbox_mode=SandboxMode(values["sandbox_mode"]) if values["sandbox_mode"] else None,
            approval_policy=ApprovalPolicy(values["approval_policy"]) if values["approval_policy"] else None,
            container_size=ContainerSize(values["container_size"]) if values["container_size"] else None,
            persistence=Persistence(values["persistence"]) if values["persistence"] else None,
            spend_limit_cents=int(values["spend_limit"] * 100) if values["spend_limit"] else None,
            expiry_minutes=values["expiry_minutes"],
        )


def label_of(row: Template | Vault) -> str:
    name = row.name or row.id
    return f"{name} (your own)" if isinstance(row, Vault) and row.is_personal else name


def backend_choices(projects: Iterable[Project]) -> list[tuple[str, str]]:
    """Return each backend that is on in any of the projects."""
    labels = {}
    for project in projects:
        for name, backend in backends_of(project.id).items():
            if backend.is_on:
                labels[name] = backend.kind.label
    return list(labels.items())
