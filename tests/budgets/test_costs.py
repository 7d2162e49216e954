import calendar
import csv
from datetime import UTC, datetime

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from apps.budgets.meter import meter
from apps.insights.costs import first_day_of, most_expensive_runs
from apps.operations.storage import measure_storage
from tests.support.model_server import Stall, escalate, run


def test_a_runs_cost_covers_all_that_it_used_and_outlives_it(cast, model, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    broken = Stall("Half of", hang_up=True)
    broken.go.set()
    script = model.script(
        broken, run(f"curl -s {upstream.url()}; head -c 2000000 /dev/urandom > big"), escalate("true")
    )
    cast.set("prices", model=script.name, input=50, output=500)
    cast.set("rates", sandbox_hour=3600, storage_gb_month=3000, traffic_gb=10**6, person_hour=60, handling_minutes=2)
    handle = cast.owner.start("Go", script, network="enabled")
    cast.reviewer.decide(handle.pending())
    cast.operator.post(f"/runs/{handle.wait().id}/stop", reason="Done")
    [connection] = handle.wait("stopped").connections
    measure_storage()

    cost = cast.owner.get(f"/runs/{handle.id}/cost")
    assert (cost["input_tokens"], cost["model_usd"], cost["retries"], cost["retry_usd"]) == (300, 0.03, 1, 0.005)
    assert (cost["handling_minutes"], cost["handling_usd"]) == (4, 4)
    assert cost["traffic_usd"] == pytest.approx((connection["sent_bytes"] + connection["received_bytes"]) / 1000)
    assert cost["storage_usd"] == pytest.approx(0.2, rel=0.01)
    assert cost["sandbox_usd"] > 0
    parts = [amount for name, amount in cost.items() if name.endswith("_usd") and name != "total_usd"]
    assert cost["total_usd"] == pytest.approx(sum(parts))

    cast.owner.sessions.delete(handle.id)
    month = cast.operator.get(f"/projects/{cast.project}/costs")
    now = datetime.now(UTC)
    assert month["total"]["total_usd"] == pytest.approx(cost["total_usd"], rel=0.001)
    length = calendar.monthrange(now.year, now.month)[1]
    assert (
        length / now.day <= month["projected_usd"] / month["total"]["total_usd"] <= length / max(1, now.day - 1) + 1e-6
    )
    rows = list(csv.DictReader(cast.operator.web.get("/operations/costs/csv/").text.splitlines()))
    assert [row["model_usd"] for row in rows if row["run_id"] == handle.id] == ["0.030000"]
    assert cast.operator.get(f"/projects/{cast.project}/costs", month="2020-02")["total"]["total_usd"] == 0
    assert cast.operator.web.get("/operations/costs/?month=soon").status_code == 400


def test_metrics_need_their_own_token(cast, model, server):
    cast.owner.finish("Go", model.script())
    cast.owner.start("!true").wait("waiting")
    assert (
        cast.admin.http.get("/metrics").status_code == httpx2.get(f"{cast.url}/metrics", timeout=60).status_code == 401
    )
    text = httpx2.get(
        f"{cast.url}/metrics",
        headers={"Authorization": f"Bearer {server.environment['SANDGATE_METRICS_TOKEN']}"},
        timeout=60,
    ).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    ours = {
        (each.name, each.labels.get("state")): each.value
        for each in samples
        if cast.project.slug in each.labels.values()
    }
    assert ours["sandgate_runs", "waiting"] == ours["sandgate_pending_approvals", None] == 1
    assert ours["sandgate_input_tokens_total", None] == 100
    assert [each.value for each in samples if each.name == "sandgate_worker_up"] == [1]


def test_the_dearest_runs_are_ranked_by_all_that_they_cost(cast):
    cast.set("rates", sandbox_hour=2)
    for run_id, amounts in {
        "run_model": {"model_micros": 1_500_000},
        "run_sandbox": {"sandbox_ms": 3_600_000},
        "run_free": {"input_tokens": 1},
        "run_free_and_wordy": {"input_tokens": 9},
        "": {"model_micros": 9_000_000},
    }.items():
        meter(cast.project.id, run_id, **amounts)
    dearest = most_expensive_runs(cast.project.id, first_day_of(None), 3)
    assert list(dearest) == ["run_sandbox", "run_model", "run_free_and_wordy"]
    assert [cost.total_usd for cost in dearest.values()] == [2, 1.5, 0]
