"""The audit log's forms: its filters, and what to verify it against."""

from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile
from django.db.models import Q

from apps.accounts.access import readable_audit
from apps.accounts.models import Membership, Role, User
from apps.audit.log import SYSTEM
from apps.audit.offline import UnknownFile
from apps.audit.signatures import Unverified, Verifier, find_checkpoint
from apps.audit.signed_files import check_file
from apps.audit.signed_rows import CheckedFile
from apps.core.text_files import text_of
from apps.dashboard.forms import Day, Form, Text, as_choices
from apps.dashboard.page_views import PageRequest
from apps.exports.audit_filters import ANY_MODEL, GROUP_PREFIX, PERIOD_LABELS
from apps.exports.audit_words.catalog import GROUPS, PHRASES

MAX_CHECKPOINT_LENGTH = 20_000
ACTION_CHOICES = [
    ("Groups", [(f"{GROUP_PREFIX}{name}", group.label) for name, group in GROUPS.items()]),
    *[(group.label, [(action, phrase.label) for action, phrase in group.phrases.items()]) for group in GROUPS.values()],
]
KEY_REPLACED = "If it is just as this server gave it to you, the server's signing key was replaced."
NOT_CHECKABLE = (
    "Sandgate can't check this file. Choose a checkpoint, an export of the audit log, a receipt or an evidence bundle."
)


class LogFilters(Form):
    """The lists of people and actions only offer choices. A link may also name any actor, or an action's start."""

    action = forms.CharField(required=False, max_length=200, widget=forms.Select)
    actor = forms.CharField(label="Who", required=False, max_length=200, widget=forms.Select)
    project = forms.ChoiceField(required=False)
    period = forms.ChoiceField(required=False, choices=[("", "Any time"), *PERIOD_LABELS.items()])
    since = Day(label="From (UTC)", required=False)
    until = Day(label="To (UTC)", required=False)
    run = forms.CharField(label="Run id", required=False, max_length=200)

    def __init__(self, request: PageRequest) -> None:
        super().__init__(request.GET)
        self._access = request.access
        projects = list(request.access.projects())
        self.slugs = {project.id: project.slug for project in projects}
        self.set_choices("project", [("", "All"), *as_choices(self.slugs.values())])

    def offer_choices(self) -> None:
        actions: list[Any] = [("", "Any"), *ACTION_CHOICES]
        action = self.data.get("action", "")
        if action and action not in PHRASES and not action.startswith(GROUP_PREFIX):
            actions.insert(1, (action, f"Starts with “{action}”"))
        self.fields["action"].widget.choices = actions

        actors = {"": "Anyone", SYSTEM.username: "Sandgate itself", ANY_MODEL: "Auto-review"}
        actors |= dict(as_choices(self._names()))
        actor = self.data.get("actor", "")
        actors.setdefault(actor, actor)
        self.fields["actor"].widget.choices = list(actors.items())

    @property
    def names_no_action(self) -> bool:
        action = self.data.get("action", "").strip()
        return not action.startswith(GROUP_PREFIX) and not any(known.startswith(action) for known in PHRASES)

    def _names(self) -> list[str]:
        """Return the projects' members, and those who have left. Asking the log for its actors would read all of it."""
        members = Membership.objects.filter(project_id__in=self._access.project_ids(Role.COMPLIANCE))
        removals = readable_audit(self._access).filter(action="member.removed")
        users = User.objects.filter(Q(id__in=members.values("user_id")) | Q(id__in=removals.values("subject_id")))
        return sorted(users.values_list("username", flat=True), key=str.casefold)


class VerifyForm(Form):
    """What is wrong with a checkpoint or a file is an error on its field, because it says nothing about the log."""

    pasted = Text(label="An older checkpoint", rows=5, code=True, required=False, max_length=MAX_CHECKPOINT_LENGTH)
    file = forms.FileField(
        label="Or a file",
        required=False,
        help_text=(
            "A checkpoint, an export of the audit log, a receipt or an evidence bundle, of up to 50 MiB. "
            "The command sandgate verify checks a file of any size."
        ),
    )

    def __init__(self, request: PageRequest, verifier: Verifier) -> None:
        is_sent = request.method == "POST"
        super().__init__(request.POST if is_sent else None, request.FILES if is_sent else None)
        self._verifier = verifier
        self.checkpoints: list[str] = []  # to compare the log with
        self.checked_file: CheckedFile | None = None

    def clean_pasted(self) -> str:
        if text := self.cleaned_data["pasted"]:
            self._add_checkpoint(text)
        return text

    def clean_file(self) -> UploadedFile | None:
        file = self.cleaned_data["file"]
        if file is None:
            return None
        try:
            self.checked_file = check_file(file.file, str(self._verifier))
        except UnknownFile:
            file.seek(0)
            text = text_of(file.read(MAX_CHECKPOINT_LENGTH))
            if not find_checkpoint(text):
                raise forms.ValidationError(NOT_CHECKABLE) from None
            self._add_checkpoint(text)
        except Unverified as error:
            raise forms.ValidationError(f"The file {file.name} does not verify. {error}") from None
        if self.checked_file and self.checked_file.checkpoint:
            self.checkpoints.append(self.checked_file.checkpoint)
        return file

    def _add_checkpoint(self, text: str) -> None:
        try:
            self._verifier.open_checkpoint(text)
        except Unverified as error:
            advice = f" {KEY_REPLACED}" if find_checkpoint(text) else ""
            raise forms.ValidationError(f"{error}{advice}") from None
        self.checkpoints.append(text)
