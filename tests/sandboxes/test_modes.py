import pytest

from sandgate_sandbox.places import PROTECTED_NAMES


@pytest.mark.parametrize(
    ("mode", "writable"),
    [("read-only", []), ("workspace-write", ["."]), ("danger-full-access", [".", *PROTECTED_NAMES])],
)
def test_each_mode_allows_its_writes_and_no_others(cast, server, mode, writable):
    cast.set_policy(sandbox_mode=mode)
    folders = [".", *PROTECTED_NAMES]
    handle = cast.owner.finish(
        f"for folder in {' '.join(folders)}; do touch $folder/new; done\ntouch /tmp/new ~/new",
        setup=[f"mkdir {' '.join(PROTECTED_NAMES)}"],
    )
    assert [folder for folder in folders if (server.workspace(handle.id) / folder / "new").exists()] == writable
    assert handle.exit_codes[1] == 0


def test_an_escalation_lifts_read_only_for_one_command(cast, server):
    handle = cast.owner.start("!touch during\ntouch after", options={"sandbox_mode": "read-only"})
    cast.reviewer.decide(handle.pending())
    handle.wait()
    assert sorted(path.name for path in server.workspace(handle.id).iterdir()) == ["during", "outputs"]


def test_a_nested_repository_cannot_be_freed_by_moving_it_or_its_parent(cast, server):
    attempts = ["touch src/repo/ok", "touch src/repo/.git/no", "mv src/repo/.git g", "mv src/repo old", "mv src old"]
    handle = cast.owner.finish("\n".join(attempts), setup=["git init -q src/repo"])
    assert [code == 0 for code in handle.exit_codes] == [True, False, False, False, False]
    assert (server.workspace(handle.id) / "src/repo/.git/HEAD").exists()


@pytest.mark.parametrize(
    ("setup", "change"),
    [(["git init -q"], "rm -rf .git"), (["git init -q"], "mv .git old"), ([], "true")],
    ids=["replaced", "moved", "appeared"],
)
def test_a_git_folder_that_an_escalation_makes_is_protected_too(cast, server, setup, change):
    handle = cast.owner.start(f"true\n!{change}; git init -q\ntouch ok .git/no", setup=setup)
    cast.reviewer.decide(handle.pending())
    handle.wait()
    workspace = server.workspace(handle.id)
    assert (workspace / "ok").exists()
    assert not (workspace / ".git/no").exists()


def test_an_ordinary_escalation_leaves_background_processes_alone(cast):
    handle = cast.owner.start(
        "sleep 500 & echo $! > /tmp/pid\n!touch a?b/.git/HEAD\nkill $(cat /tmp/pid)", setup=["git init -q 'a b'"]
    )
    cast.reviewer.decide(handle.pending())
    assert handle.wait().exit_codes == [0, 0, 0]


def test_a_link_at_a_protected_path_is_never_followed_and_can_be_removed(cast, server):
    handle = cast.owner.start("ls .aws/\n!rm .aws\necho free", setup=[f"ln -s {server.data}/keys .aws"])
    cast.reviewer.decide(handle.pending())
    refused, _, free = handle.wait().calls
    assert refused["status"] == "failed"
    assert "symbolic link" in refused["note"]
    assert free["exit_code"] == 0


@pytest.mark.parametrize(("setup", "shown"), [(["git init -q repo"], "repo/.git"), ([], "nothing")])
def test_the_page_lists_only_what_is_really_protected(cast, setup, shown):
    page = cast.owner.web.get(f"/runs/{cast.owner.finish('git init -q', setup=setup).id}/").text
    assert page.partition("<dt>Protected</dt><dd>")[2].split()[0] == shown
