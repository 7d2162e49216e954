"""Starting a new run in place of one whose setup failed. It takes copies of the inputs, under its own key."""

from dataclasses import replace

from django.db import transaction

from apps.accounts.access import Access
from apps.core.errors import Conflict
from apps.environments.models import Template
from apps.environments.templates import require_network_within
from apps.lifecycle.fork import settings_of
from apps.lifecycle.start import start_run
from apps.runs.content import text_of
from apps.runs.creation import NewRun
from apps.runs.models import Item, ItemKind, Run
from apps.runs.selectors import get_run, require_owner
from apps.runs.turns import title_from
from apps.runs.writer import writing


def failed_run(access: Access, run_id: str) -> Run:
    """Only its owner may have a run's inputs, because its variables and setup commands can hold secrets."""
    run = get_run(access, run_id)
    require_owner(access, run)
    if not run.can_start_again:
        raise Conflict("Start again is for a run whose setup failed, unless a program or an executor drove it.")
    return run


def inputs_of(failed: Run) -> NewRun:
    items = Item.objects.filter(run=failed, kind=ItemKind.USER).order_by("position")
    messages = [item.content.parts for item in items]
    # A title that was taken from the task should follow the corrected task.
    has_own_title = not messages or failed.title != title_from(text_of(messages[0]))
    return replace(settings_of(failed), messages=messages, title=failed.title if has_own_title else "")


@transaction.atomic
def start_again(*, access: Access, failed: Run, new: NewRun) -> Run:
    template = Template.objects.filter(id=failed.environment.template_id or "").first()
    if template and new.environment:
        require_network_within(template, new.environment.network)
    run = start_run(access=access, project_id=failed.project_id, new=new)
    with writing(run.id) as writer:
        writer.audit("run.started_again_from", actor=access.user, subject_id=failed.id)
    with writing(failed.id) as writer:
        writer.audit("run.started_again", actor=access.user, subject_id=run.id)
    return run
