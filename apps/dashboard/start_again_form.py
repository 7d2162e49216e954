"""The New run form, filled in with the inputs of a run whose setup failed."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

from django import forms
from django.http import HttpRequest

from apps.dashboard import environment_form
from apps.dashboard.forms import Text
from apps.dashboard.new_run_form import NewRunForm
from apps.environments.additions import merge_additions
from apps.environments.config_types import EnvironmentConfig, Repository, SetupCommand, repository_at
from apps.environments.manifest import NewEnvironment
from apps.environments.templates import GivenFields
from apps.runs.content import Part
from apps.runs.creation import NewRun
from sandgate_sandbox.places import WORKSPACE


class StartAgainForm(NewRunForm):
    """A manifest from the API can hold more than New run's fields do. Each further repository and setup command gets
    fields of its own, since it may be the one that failed.
    """

    removed = forms.MultipleChoiceField(
        label="Its files, which the new run gets too. Tick those to leave out",
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )

    def __init__(self, request: HttpRequest, earlier: NewRun, stored: EnvironmentConfig, slug: str) -> None:
        self._earlier = earlier
        self._stored = stored
        self._more_repositories = [each for each in stored.repositories if each.path != WORKSPACE]
        # The usual field stops at the first failure, which would change what another script means.
        self._more_commands = [] if _is_from_the_page(stored.setup_commands) else stored.setup_commands
        in_usual_fields = stored.model_copy(
            update={
                "repositories": [each for each in stored.repositories if each.path == WORKSPACE],
                "setup_commands": [] if self._more_commands else stored.setup_commands,
            }
        )
        initial = environment_form.initial_values(in_usual_fields) | _run_values(earlier) | {"project": slug}
        super().__init__(request.POST or None, request.FILES or None, initial=initial)
        self.disable_parts_that_do_not_fit(in_usual_fields)
        self.set_choices("removed", environment_form.file_choices(stored))
        for number, repository in enumerate(self._more_repositories):
            self._add_field(f"repository_{number}", environment_form.repository_field(), repository.url)
            self._add_field(f"ref_{number}", environment_form.ref_field(), repository.ref)
            self._add_field(f"depth_{number}", environment_form.depth_field(), repository.depth)
            self.fields[f"repository_{number}"].label = f"Repository in {repository.path}"
            self.fields[f"depth_{number}"].label = "Depth"
        for number, setup in enumerate(self._more_commands):
            field = Text(
                label=f"Setup command {number + 1}, in {setup.cwd}", required=False, code=True, max_length=25_000
            )
            self._add_field(f"setup_{number}", field, setup.command)
        if self._more_commands:
            self.fields["setup"].label = "A new setup script"
            self.fields["setup"].help_text = "It runs before the earlier run's commands, which follow."

    @property
    def more_repositories(self) -> list[list[forms.BoundField]]:
        numbers = range(len(self._more_repositories))
        return [[self[f"{name}_{number}"] for name in ("repository", "ref", "depth")] for number in numbers]

    @property
    def more_commands(self) -> list[forms.BoundField]:
        return [self[f"setup_{number}"] for number in range(len(self._more_commands))]

    def corrected_run(self) -> NewRun:
        """Return what the form says, together with all that it doesn't show of the earlier run."""
        earlier = self._earlier
        typed = self.new_run(self._environment())
        agent = earlier.agent.model_copy(update={"model": typed.agent.model, "instructions": typed.agent.instructions})
        images = [part for message in earlier.messages for part in message if part.text is None]
        messages = earlier.messages
        if self.cleaned_data["task"] != self.initial["task"]:
            messages = [[Part(text=self.cleaned_data["task"]), *images]]
        image = earlier.image if typed.backend == earlier.backend else ""
        return replace(typed, agent=agent, messages=messages, metadata=earlier.metadata, image=image)

    def _add_field(self, name: str, field: forms.Field, value: object) -> None:
        self.fields[name] = field
        self.initial[name] = value

    def _environment(self) -> NewEnvironment:
        removed = self.cleaned_data["removed"]
        kept = {
            "files": [each for each in self._stored.files if each.id not in removed],
            "archives": [each for each in self._stored.archives if each.id not in removed],
        }
        base = NewEnvironment.from_stored(self._stored.model_copy(update=kept))
        parts = self.changed_parts()
        uploaded: GivenFields = {name: parts.pop(name) for name in ("files", "archives") if name in parts}
        parts["repositories"] = self._repositories() + self._corrected_repositories()
        parts["setup_commands"] = self._setup_commands() + self._corrected_commands()
        return replace(base, **parts, **merge_additions(base, uploaded))

    def _corrected_repositories(self) -> list[Repository]:
        repositories = []
        for old, fields in zip(self._more_repositories, self.more_repositories, strict=True):
            url, ref, depth = (self.cleaned_data[field.name] for field in fields)
            if url:
                repositories.append(repository_at(old.path, url, ref, depth, submodules=old.submodules))
        return repositories

    def _corrected_commands(self) -> list[SetupCommand]:
        commands = []
        for old, field in zip(self._more_commands, self.more_commands, strict=True):
            if script := self.cleaned_data[field.name]:
                commands.append(SetupCommand(command=script, cwd=old.cwd))
        return commands


def _is_from_the_page(commands: list[SetupCommand]) -> bool:
    if len(commands) != 1:
        return False
    return commands[0].cwd == WORKSPACE and commands[0].command.startswith(environment_form.STOP_AT_FAILURE)


def _run_values(earlier: NewRun) -> dict[str, Any]:
    texts = [part.text for message in earlier.messages for part in message if part.text]
    cents = earlier.spend_limit_cents
    return {
        "task": "\n\n".join(texts).replace("\r\n", "\n").strip(),
        "model": earlier.agent.model,
        "instructions": earlier.agent.instructions,
        "harness": earlier.harness,
        "backend": earlier.backend,
        "vaults": list(earlier.vault_ids),
        "auto_review": earlier.auto_review,
        "title": earlier.title,
        "sandbox_mode": earlier.sandbox_mode,
        "approval_policy": earlier.approval_policy,
        "container_size": earlier.container_size,
        "persistence": earlier.persistence,
        "spend_limit": Decimal(cents) / 100 if cents else None,
        "expiry_minutes": earlier.expiry_minutes,
    }
