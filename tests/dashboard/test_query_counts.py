"""How many queries each page makes. A number that rises needs a reason, and one that grows with the rows is a bug."""

import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.approvals.models import Approval
from apps.backends.models import Contestant, Report
from apps.core.ids import ID_BODY
from tests.support.every_page import pages_of, unlisted
from tests.support.history import History
from tests.support.installation import eventually

# Six of each page's are for the session, the person, their roles and the navigation.
COUNTS = {
    "/accounts/2fa/": 4,
    "/accounts/inactive/": 2,
    "/accounts/login/": 0,
    "/accounts/logout/": 2,
    "/accounts/password/change/": 2,
    "/accounts/password/set/": 2,
    "/approvals/": 31,
    "/approvals/*/": 15,
    "/approvals/*/ (the second)": 26,
    "/approvals/*/pane/": 15,
    "/approvals/?show=closed": 14,
    "/approvals/grants/": 9,
    "/approvals/grants/*/": 11,
    "/approvals/insights/": 12,
    "/approvals/queue/": 13,
    "/audit/": 11,
    "/audit/verify/": 7,
    "/comparisons/*/": 25,
    "/compliance/": 10,
    "/compliance/erase/?id=*": 45,
    "/compliance/erasures/": 7,
    "/compliance/erasures/*/": 9,
    "/compliance/holds/": 7,
    "/compliance/requests/*/": 19,
    "/compliance/traces/": 7,
    "/compliance/traces/*/": 14,
    "/operations/": 18,
    "/operations/costs/": 15,
    "/operations/fleet/": 12,
    "/projects/": 7,
    "/projects/*/backends/": 26,
    "/projects/*/backends/e2b/": 11,
    "/projects/*/compare/": 10,
    "/projects/*/data/": 13,
    "/projects/*/folders/": 9,
    "/projects/*/toolchains/": 9,
    "/projects/*/limits/": 10,
    "/projects/*/model/": 10,
    "/projects/*/notifications/": 9,
    "/projects/*/owners/": 32,
    "/projects/*/people/": 10,
    "/projects/*/people/*/": 10,
    "/projects/*/policy/": 10,
    "/projects/*/policy/1/": 10,
    "/projects/*/policy/proposals/*/": 14,
    "/projects/*/templates/": 8,
    "/projects/*/templates/*/": 9,
    "/projects/*/templates/new/": 8,
    "/projects/*/vaults/": 9,
    "/projects/*/vaults/*/": 10,
    "/projects/*/vaults/*/*/": 12,
    "/runs/": 9,
    "/runs/*/": 28,
    "/runs/*/ (the second)": 23,
    "/runs/*/changes/": 30,
    "/runs/*/data/": 56,
    "/runs/*/earlier/": 17,
    "/runs/*/files/?file=app.py": 38,
    "/runs/*/network/": 21,
    "/runs/*/processes/": 17,
    "/runs/*/search/?q=app": 11,
    "/runs/*/snapshots/": 19,
    "/runs/*/snapshots/*/": 27,
    "/runs/*/steps/*/": 12,
    "/runs/new/": 12,
    "/start/": 11,
    "/tokens/": 9,
}
LISTS = """/runs/ /runs/?q=ticket /approvals/ /approvals/queue/ /approvals/?show=closed /approvals/insights/
    /approvals/grants/ /audit/ /operations/ /operations/costs/ /compliance/holds/ /projects/{project}/people/
    /api/v1/runs /api/v1/approvals /api/v1/grants /api/v1/audit /v1/agents/sessions"""
OF_A_RUN = """/runs/{run}/ /runs/{run}/earlier/ /runs/{run}/data/ /api/v1/runs/{run}/tool-calls
    /v1/agents/sessions/{run}/items /v1/agents/sessions/{run}/traces"""


def browser_of(person):
    client = Client(headers={"Host": "localhost", "Authorization": f"Bearer {person.token}"})
    client.force_login(person.user)
    return client


def queries(client, path):
    client.get(path)  # a first visit also records itself
    with CaptureQueriesContext(connection) as captured:
        assert client.get(path).status_code in (200, 302), path
    return [each["sql"] or "prepared" for each in captured]


def counts(person, paths, **names):
    client = browser_of(person)
    return {path: len(queries(client, path.format(**names))) for path in paths}


def add_finished(cast, owner, commands=1):
    at = timezone.now() - timedelta(seconds=1)
    history = History()
    run_id = history.add_run(
        project=cast.project, owner=owner.user, at=at, commands=commands, reviewer=cast.reviewer.user
    )
    history.flush()
    return run_id


def wait_until_nothing_changes(cast):
    """What a page asks for depends on the state of what it shows, so nothing may be about to change."""
    runs = cast.project.runs
    pending = Approval.objects.filter(run__project=cast.project, status="pending")
    held = cast.reviewer.get(f"/approvals/{pending.get(kind='network').id}")
    cast.reviewer.decide(held, "deny").raise_for_status()
    eventually(lambda: not Report.objects.filter(project=cast.project, finished_at=None))
    eventually(lambda: not pending.exclude(examination_due=None))
    eventually(lambda: not Contestant.objects.filter(run__in=runs.filter(backend="bubblewrap"), outcome=""))
    eventually(lambda: runs.get(id=held["run_id"]).state == "idle")
    eventually(lambda: not runs.filter(state__in=["queued", "running", "stopping"]))


@pytest.mark.slow
def test_each_page_makes_a_known_number_of_queries(cast, gitea, upstream):
    paths = [f"/{path}" for path in pages_of(cast, upstream, gitea)]
    assert unlisted([*paths, "/accounts/login/"]) == set()
    run = next(path for path in paths if path.startswith("/runs/run_"))
    approval = next(path for path in paths if path.startswith("/approvals/approval_"))
    paths += [f"{run}earlier/", f"{run}search/?q=app", "/approvals/queue/", f"{approval}pane/"]

    wait_until_nothing_changes(cast)

    found = {}
    for path, count in counts(cast.admin, paths).items():
        name = re.sub(f"[a-z]+_{ID_BODY}|{cast.project.slug}", "*", path)
        if name in found:
            name += " (the second)"
        found[name] = count
    found["/accounts/login/"] = len(queries(Client(headers={"Host": "localhost"}), "/accounts/login/"))
    assert found == COUNTS


def test_a_list_makes_no_more_queries_for_more_rows(cast):
    def add_rows(number):
        owner = cast.add(f"member{number}", "member")
        cast.officer.post("/holds", run_id=add_finished(cast, owner), reason="A court case").raise_for_status()
        handle = owner.start(f"!echo granted {number}\n!echo waiting {number}")
        cast.reviewer.decide(handle.pending(), scope="run").raise_for_status()
        handle.pending()

    cast.set_policy(rehearsal=False, artifact_review=True)
    add_rows(0)
    few = counts(cast.admin, LISTS.split(), project=cast.project.slug)
    for number in (1, 2):
        add_rows(number)
    assert counts(cast.admin, LISTS.split(), project=cast.project.slug) == few


def test_a_run_makes_no_more_queries_for_more_steps(cast):
    short, long = (add_finished(cast, cast.owner, commands) for commands in (1, 120))
    assert counts(cast.admin, OF_A_RUN.split(), run=long) == counts(cast.admin, OF_A_RUN.split(), run=short)


def test_the_ends_of_a_long_output_are_found_without_reading_other_runs_events(cast):
    handle = cast.owner.finish("seq 30000")
    [query] = [each for each in queries(browser_of(cast.owner), f"/runs/{handle.id}/") if '"runs_event"' in each]
    with connection.cursor() as cursor:
        cursor.execute(f"EXPLAIN {query}")
        plan = "\n".join(line for (line,) in cursor.fetchall())
    assert "item_id" in plan.partition(" on runs_event")[2], plan
