"""Rate limits on tools. They count the calls that a whole project has started."""

import zlib
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from apps.policy.actions import TOOL_KINDS, Action
from apps.policy.tools import rule_for
from apps.policy.verdicts import Ruling, Verdict
from apps.runs.models import ToolCall
from apps.runs.writer import RunWriter


def denial_if_reached(writer: RunWriter, call: ToolCall, action: Action) -> Ruling | None:
    """Return a denial if the call's tool has reached its rate limit. Mark the call with the rule that counts it."""
    if action.kind not in TOOL_KINDS:
        return None
    found = rule_for(writer.boundary.policy.tools, action)
    if found is None:
        return None
    rule_name, rule = found
    limit = rule.rate_limit
    if not limit:
        return None

    call.rate_rule = rule_name
    project_id = writer.run.project_id
    writer.flush()
    _lock_until_commit(project_id)
    since = timezone.now() - timedelta(seconds=limit.seconds)
    started = ToolCall.objects.filter(rate_rule=rule_name, started_at__gt=since, run__project_id=project_id)
    if started.count() < limit.calls:
        return None
    return Ruling(Verdict.DENY, f"The project has reached its limit for {rule_name}, which is {limit}.")


def _lock_until_commit(project_id: str) -> None:
    """Lock the project's counts until this call's start commits, so that no two runs take the last call allowed."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [zlib.crc32(f"rates {project_id}".encode())])
