"""A year's use of an installation. It runs in `sandgate shell`, which has that installation's database and keys."""

import json
import random
from datetime import timedelta

from django.conf import settings
from django.db import connection
from django.utils import timezone

from apps.accounts.members import add_roles
from apps.approvals.models import Decision
from apps.audit.models import Entry
from apps.budgets.models import DailyUsage
from apps.runs.models import Event, Item, ToolCall, Turn
from apps.worker.sandboxes.run_folder import this_host_id
from tests.support.bulk import unchecked
from tests.support.cast import Cast
from tests.support.history import SUSPENDED, History

PROJECT_SHARES = (70, 20, 9.9, 0.1)
NO_SANDBOX = {"environment_state": "none", "host_id": this_host_id()}  # such a run keeps its last host's id
ENDING_SHARES, ENDINGS = zip(
    (70, SUSPENDED),
    (20, {**NO_SANDBOX, "state": "idle"}),
    (4, {**SUSPENDED, "state": "stopped"}),
    (3, {"state": "failed", "environment_state": "expired", "expiry_minutes": 60, "is_expired": True}),
    (3, {**NO_SANDBOX, "state": "failed", "trouble": "server_error"}),
    strict=True,
)
MEMBERS = 5  # of each project
BATCH = 2000
YEAR = timedelta(days=365)
LONG_RUN, SHORT_RUN = 10_000, 100  # steps. The short one just fills a page


def fill(runs):
    """Prints what the benchmark needs to sign in, and the ids of a long and a short run."""
    casts = [Cast(settings.PUBLIC_URL) for _ in PROJECT_SHARES]
    members = {cast: [cast.add(f"member{number}", "member") for number in range(MEMBERS)] for cast in casts}
    admin, member = casts[0].admin, members[casts[0]][0]
    for cast in casts[1:]:
        add_roles(user=admin.user, project=cast.project, roles=["admin"], actor=admin.user)
    history, chance, end = History(), random.Random(0), timezone.now() - timedelta(days=2)
    found = {"cookies": admin.cookies, "members_cookies": member.cookies, "members_token": member.token}
    with unchecked(Turn, Item, ToolCall, Event, Decision, Entry, DailyUsage):
        for name, steps in (("long_run", LONG_RUN), ("short_run", SHORT_RUN)):
            found[name] = history.add_run(project=casts[0].project, owner=member.user, at=end - YEAR, commands=steps)
        for number, cast in enumerate(chance.choices(casts, PROJECT_SHARES, k=runs), start=1):
            history.add_run(
                project=cast.project,
                owner=chance.choice(members[cast]).user,
                at=end - YEAR * (1 - number / runs),
                reviewer=cast.reviewer.user if number % 5 == 0 else None,
                ending=chance.choices(ENDINGS, ENDING_SHARES)[0],
            )
            if number % BATCH == 0:
                history.flush()
        history.flush()
        with connection.cursor() as cursor:  # what the trigger would have done
            cursor.execute("INSERT INTO audit_unsequenced (entry_id) SELECT id FROM audit_entry ORDER BY id")
    print(json.dumps(found))
