"""Rate limits on tools. They count the calls that a whole project has started."""

import zlib
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from apps.policy.actions import TOOL_KINDS, Action
from apps.policy.rulings import Ruling, Verdict
from apps.policy.tools import rule_for
from apps.runs.models import ToolCall
from apps.runs.writer import RunWriter


def refusal(writer: RunWriter, call: ToolCall, action: Action) -> Ruling | None:
    found = rule_for(writer.boundary.policy.tools, action) if action.kind in TOOL_KINDS else None
    if not found or not (limit := found[1].rate_limit):
        return None
    call.rate_rule, project_id = found[0], writer.run.project_id
    writer.flush()
    with connection.cursor() as cursor:  # held until this call's start commits, so no two runs take the last one
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [zlib.crc32(f"rates {project_id}".encode())])
    since = timezone.now() - timedelta(seconds=limit.seconds)
    started = ToolCall.objects.filter(rate_rule=call.rate_rule, started_at__gt=since, run__project_id=project_id)
    if started.count() < limit.calls:
        return None
    return Ruling(Verdict.DENY, f"The project has reached its limit for {call.rate_rule}, which is {limit}.")
