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
# The admin who opens these pages has a run with a pending request, so each page's badge reads the policy once.
COUNTS = {
    "/accounts/2fa/": 4,
    "/accounts/inactive/": 2,
    "/runs/*/again/": 15,
    "/projects/*/forges/": 9,
    "/runs/*/pull-requests/new/": 21,
    "/accounts/login/": 0,
    "/accounts/logout/": 2,
    "/accounts/password/change/": 2,
    "/accounts/password/set/": 2,
    "/approvals/": 32,
    "/approvals/*/": 16,
    "/approvals/*/ (the second)": 17,
    "/approvals/*/pane/": 16,
    "/approvals/?show=closed": 17,
    "/approvals/grants/": 10,
    "/approvals/grants/*/": 12,
    "/approvals/insights/": 13,
    "/approvals/queue/": 14,
    "/audit/": 29,
    "/audit/verify/": 8,
    "/comparisons/*/": 26,
    "/compliance/": 11,
    "/compliance/erase/?id=*": 74,
    "/compliance/erasures/": 8,
    "/compliance/erasures/*/": 10,
    "/compliance/found/*/": 13,
    "/compliance/holds/": 8,
    "/compliance/requests/*/": 33,
    "/compliance/requests/*/not-searched/": 16,
    "/compliance/requests/*/receipt/": 8,
    "/compliance/traces/": 8,
    "/compliance/traces/*/": 20,
    "/compliance/traces/*/?holder_id=*": 12,
    "/compliance/traces/*/flow/": 36,
    "/compliance/traces/*/not-searched/?holder_id=*": 16,
    "/operations/": 19,
    "/operations/costs/": 16,
    "/operations/fleet/": 13,
    "/projects/": 8,
    "/projects/*/backends/": 27,
    "/projects/*/backends/e2b/": 12,
    "/projects/*/compare/": 12,
    "/projects/*/data/": 14,
    "/projects/*/folders/": 10,
    "/projects/*/toolchains/": 10,
    "/projects/*/limits/": 11,
    "/projects/*/model/": 12,
    "/projects/*/notifications/": 10,
    "/projects/*/owners/": 33,
    "/projects/*/people/": 11,
    "/projects/*/people/*/": 11,
    "/projects/*/policy/": 11,
    "/projects/*/policy/1/": 11,
    "/projects/*/policy/proposals/*/": 16,
    "/projects/*/templates/": 9,
    "/projects/*/templates/*/": 10,
    "/projects/*/templates/new/": 9,
    "/projects/*/vaults/": 10,
    "/projects/*/vaults/*/": 11,
    "/projects/*/vaults/*/*/": 13,
    "/runs/": 10,
    "/runs/*/": 30,
    "/runs/*/ (the second)": 26,
    "/runs/*/changes/": 32,
    "/runs/*/data/": 64,
    "/runs/*/earlier/": 18,
    "/runs/*/files/?file=app.py": 42,
    "/runs/*/network/": 24,
    "/runs/*/processes/": 18,
    "/runs/*/search/?q=app": 12,
    "/runs/*/snapshots/": 20,
    "/runs/*/snapshots/*/": 28,
    "/runs/*/steps/*/": 13,
    "/runs/new/": 14,
    "/start/": 12,
    "/tokens/": 10,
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
