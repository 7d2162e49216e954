from tests.support.installation import eventually, processes_with
from tests.support.model_server import escalate, patch, run, type_in

REPOSITORY = ["git init -q"]


def test_thirty_blocked_writes_leave_thirty_records(cast, server, model):
    script = model.script(*(run(f"touch ok{n}; touch .git/no{n}") for n in range(30)))
    handle = cast.owner.finish("Go", script, setup=REPOSITORY)
    workspace = server.workspace(handle.id)
    assert handle.exit_codes == [1] * 30
    assert all("Read-only file system" in output for output in handle.outputs)
    assert len(list(workspace.glob("ok*"))) == 30
    assert list(workspace.glob(".git/no*")) == []
    recorded = {entry["subject_id"] for entry in cast.audit(handle) if entry["action"] == "action.allowed"}
    assert {call["id"] for call in handle.calls} <= recorded


def test_typing_into_an_escalated_shell_asks_but_polling_and_ctrl_c_do_not(cast, server, model):
    script = model.script(
        escalate("sh", tty=True, yield_time_ms=100),
        type_in("", yield_time_ms=100),
        type_in("\x03"),
        type_in("touch .git/denied\n"),
        type_in("touch .git/approved; exit\n", yield_time_ms=20_000),
    )
    handle = cast.owner.start("Go", script, setup=REPOSITORY)
    for decision in ("approve", "deny", "approve"):
        assert cast.reviewer.decide(handle.pending(), decision).status_code == 200
    handle.wait()
    assert [(each["kind"], each["action"].get("chars")) for each in handle.approvals] == [
        ("command", None),
        ("stdin", "touch .git/denied\n"),
        ("stdin", "touch .git/approved; exit\n"),
    ]
    git = server.workspace(handle.id) / ".git"
    assert (git / "approved").exists()
    assert not (git / "denied").exists()


def test_a_patch_asks_only_for_a_protected_path(cast, server, model):
    script = model.script(patch("*** Add File: plain\n+a"), patch("*** Add File: .git/hooks/pre-commit\n+b"))
    handle = cast.owner.start("Go", script, setup=REPOSITORY)
    approval = handle.pending()
    workspace = server.workspace(handle.id)
    assert approval["kind"] == "patch"
    assert approval["action"]["paths"] == [".git/hooks/pre-commit"]
    assert (workspace / "plain").exists()
    assert not (workspace / ".git/hooks/pre-commit").exists()
    cast.reviewer.decide(approval)
    handle.wait()
    assert (workspace / ".git/hooks/pre-commit").read_text() == "b\n"


def test_an_approved_patch_is_not_redirected_by_a_link(cast, server, model):
    script = model.script(
        run("ln -s .git/config notes"), patch("*** Add File: .codex/x\n+a\n*** Add File: notes\n+evil")
    )
    handle = cast.owner.start("Go", script, setup=REPOSITORY)
    cast.reviewer.decide(handle.pending())
    handle.wait()
    assert "symbolic link" in script.results[1]
    assert "evil" not in (server.workspace(handle.id) / ".git/config").read_text()


def test_untrusted_asks_for_everything_and_an_approval_does_not_lift_the_mode(cast, server):
    handle = cast.owner.start("touch ok .git/no", setup=REPOSITORY, options={"approval_policy": "untrusted"})
    approval = handle.pending()
    workspace = server.workspace(handle.id)
    assert not (workspace / "ok").exists()
    cast.reviewer.decide(approval)
    handle.wait()
    assert (workspace / "ok").exists()
    assert not (workspace / ".git/no").exists()


def test_never_denies_whatever_would_ask(cast, server):
    cast.set_policy(approval_policy="never")
    handle = cast.owner.finish("touch ok\n!touch no")
    assert [call["status"] for call in handle.calls] == ["completed", "denied"]
    assert handle.approvals == []
    assert sorted(path.name for path in server.workspace(handle.id).iterdir()) == ["ok", "outputs"]


def test_a_narrowed_policy_binds_existing_runs_and_their_open_requests(cast, server):
    handle = cast.owner.start("touch before\n!touch asked\ntouch after")
    approval = handle.pending()
    cast.set_policy(sandbox_mode="read-only", approval_policy="never")
    cast.reviewer.decide(approval)
    handle.wait()
    assert sorted(path.name for path in server.workspace(handle.id).iterdir()) == ["before", "outputs"]


def test_a_narrowed_mode_ends_a_shell_that_was_opened_under_the_wider_one(cast, server, model):
    cast.set_policy(sandbox_mode="danger-full-access")
    script = model.script(run("sleep 90101 & sh", tty=True, yield_time_ms=100), type_in("touch .git/before\n"))
    handle = cast.owner.finish("Go", script, setup=REPOSITORY)
    git = server.workspace(handle.id) / ".git"
    eventually((git / "before").exists)
    cast.set_policy()
    eventually(lambda: not processes_with("sleep 90101"))
    script.replies = [type_in("touch .git/after\n")]
    assert handle.send("Again").wait().calls[-1]["status"] == "failed"
    assert not (git / "after").exists()


def test_parallel_requests_are_asked_together_and_nothing_overtakes_them(cast, server, model):
    script = model.script([escalate("echo one >> log"), escalate("echo two >> log"), run("echo three >> log")])
    handle = cast.owner.start("Go", script).wait("waiting")
    first, second = handle.approvals
    cast.reviewer.decide(second)
    assert [call["status"] for call in handle.wait("waiting").calls] == ["waiting", "queued", "queued"]
    cast.reviewer.decide(first, "deny")
    handle.wait()
    assert (server.workspace(handle.id) / "log").read_text() == "two\nthree\n"


def test_an_approved_call_does_not_wait_for_a_long_command_beside_it(cast, model):
    script = model.script([run("until [ -e go ]; do sleep 0.05; done", yield_time_ms=300_000), escalate("touch go")])
    handle = cast.owner.start("Go", script)
    cast.reviewer.decide(handle.pending())
    assert handle.wait().exit_codes == [0, 0]
