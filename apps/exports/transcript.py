"""Downloading a command's output. It is part of the transcript, which artifact review doesn't hold back."""

from django.db import transaction
from django.http import HttpResponse

from apps.accounts.access import Access
from apps.audit import log as audit
from apps.core.downloads import attachment_headers
from apps.runs.models import Run, ToolCall
from apps.runs.output import stored_output


def output_response(*, access: Access, run: Run, call: ToolCall) -> HttpResponse:
    with transaction.atomic():
        audit.record(
            "output.downloaded", actor=access.user, project_id=run.project_id, run_id=run.id, subject_id=call.id
        )
    return HttpResponse(stored_output(call), headers=attachment_headers(f"{call.id}.log"))
