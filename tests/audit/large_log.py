"""What `test_large_log.py` runs inside its own installation. Each function prints its result as JSON."""

import json
from datetime import timedelta

from django.conf import settings
from django.db import connection
from django.test import Client
from django.utils import timezone

from apps.accounts.models import User
from apps.audit import tree
from apps.audit.models import Entry
from tests.dashboard.test_query_counts import queries
from tests.support.bulk import unchecked
from tests.support.cast import Cast
from tests.support.history import History

RUNS = 2500
COMMANDS = 7  # with the run's own two entries, and six for each approved command, that makes 110,000 entries


def fill():
    cast = Cast(settings.PUBLIC_URL)
    history = History()
    began = timezone.now() - timedelta(days=100)
    for number in range(RUNS):
        at = began + timedelta(days=99) * number / RUNS
        history.add_run(
            project=cast.project, owner=cast.owner.user, at=at, commands=COMMANDS, reviewer=cast.reviewer.user
        )
    with unchecked(Entry), connection.cursor() as cursor:
        history.flush()
        # This is what the trigger would have done. The tree passes over an entry that it has already.
        cursor.execute("INSERT INTO audit_unsequenced (entry_id) SELECT id FROM audit_entry ORDER BY id")
    _analyze()
    tree.sequence()
    _analyze()
    print(json.dumps({"token": cast.officer.token, "officer": cast.officer.name, "reviewer": cast.reviewer.name}))


def rows_read(officer, paths):
    """Print for each page the most rows that Postgres reads for one step of one of its queries."""
    client = Client(headers={"Host": "localhost"})
    client.force_login(User.objects.get(username=officer))
    found = {}
    for path in paths:
        steps = []
        for query in queries(client, path):
            with connection.cursor() as cursor:
                cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")
                [[[explained]]] = cursor.fetchall()
            steps += _steps(explained["Plan"])
        found[path] = max(steps)
    print(json.dumps(found))


def _analyze():
    """As autovacuum would have, over the months that such a log takes to grow."""
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")


def _steps(plan):
    rows = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    yield rows, plan["Node Type"], plan.get("Relation Name", "")
    for child in plan.get("Plans", []):
        yield from _steps(child)
