from tests.support.model_server import escalate, run


def test_denying_can_end_the_turn(cast, server, model):
    script = model.script([escalate("true"), run("touch after")], run("touch later"))
    handle = cast.owner.start(model=script)
    assert cast.reviewer.decide(handle.pending(), end_turn=True).status_code == 400
    cast.reviewer.decide(handle.pending(), "deny", end_turn=True, reason="Wrong repository.")
    assert handle.state == "idle"
    assert handle.turn.status == "cancelled"
    assert "Wrong repository." in handle.page
    assert [call["status"] for call in handle.calls] == ["denied", "cancelled"]
    assert len(script.requests) == 1
    assert [path.name for path in server.workspace(handle.id).iterdir()] == ["outputs"]


def test_denying_can_ask_the_agent_a_question(cast, model):
    script = model.script(escalate("true"), escalate("true", "The staging one."))
    handle = cast.owner.start(model=script)
    assert cast.reviewer.decide(handle.pending(), "deny", question=True).status_code == 400
    cast.reviewer.decide(handle.pending(), "deny", question=True, reason="Which cluster?")
    page = cast.reviewer.web.get(f"/approvals/{handle.pending()['id']}/").text
    assert "has a question: Which cluster?" in script.results[0]
    assert "Which cluster?" in page
    assert "The staging one." in page


def test_denying_many_takes_only_what_the_person_may_decide(cast):
    handles = [cast.owner.start("!true"), cast.admin.start("!true"), cast.outsider.start("!true")]
    ids = [handle.pending()["id"] for handle in handles]
    reply = cast.admin.web.post("/approvals/deny/", data={"ids": ids})
    assert reply.status_code == 409
    assert "1 of 3 were denied" in reply.text
    assert [handle.approvals[0]["status"] for handle in handles] == ["denied", "pending", "pending"]
