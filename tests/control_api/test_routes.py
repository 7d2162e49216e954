import httpx2


def test_lists_page_with_limit_and_after(cast):
    handle = cast.owner.finish("echo 1\necho 2\necho 3")
    path = f"/runs/{handle.id}/tool-calls"
    first = cast.owner.get(path, limit=2)
    rest = cast.owner.get(path, limit=2, after=first["data"][-1]["id"])
    assert first["has_more"] is True
    assert rest["has_more"] is False
    assert first["data"] + rest["data"] == handle.calls
    expected = {"status": "completed", "exit_code": 0, "output_bytes": 2, "approval_id": None, "grant_id": None}
    assert expected.items() <= handle.calls[0].items()


def test_runs_and_approvals_are_filtered(cast):
    idle = cast.owner.start(None)
    waiting = cast.owner.start("!true").wait("waiting")
    listed = [(run["id"], run["state"], run["stuck_reason"]) for run in cast.operator.get("/runs")["data"]]
    assert listed == [(waiting.id, "waiting", None), (idle.id, "idle", None)]
    assert [run["id"] for run in cast.operator.get("/runs", state="idle")["data"]] == [idle.id]
    waiting.rehearsed()
    [approval] = cast.reviewer.get("/approvals", status="pending")["data"]
    assert cast.reviewer.get(f"/approvals/{approval['id']}") == approval
    assert cast.reviewer.get("/approvals", run=idle.id)["data"] == []
    assert cast.reviewer.get("/approvals", status="denied")["data"] == []


def test_a_scope_that_is_not_supported_is_refused_and_decides_nothing(cast):
    handle = cast.owner.start("!true")
    reply = cast.reviewer.decide(handle.pending(), scope="forever")
    assert reply.status_code == 400
    assert reply.json()["error"]["param"] == "scope"
    assert cast.reviewer.decide(handle.pending(), scope="once").status_code == 200


def test_the_openapi_document_and_readyz_need_no_token(server):
    paths = httpx2.get(f"{server.url}/api/v1/openapi.json", timeout=60).json()["paths"]
    assert {"/api/v1/runs/{run_id}/stop", "/api/v1/approvals/{approval_id}/decision", "/api/v1/audit"} <= set(paths)
    assert httpx2.get(f"{server.url}/readyz", timeout=60).json() == {"database": True, "redis": True, "worker": True}


def test_the_list_of_previews_refuses_an_unknown_filter(cast):
    previews = f"/api/v1/runs/{cast.owner.start(None).id}/previews"
    assert cast.owner.http.get(previews).status_code == 200
    assert cast.owner.http.get(previews, params={"prot": 80}).status_code == 400
