import time

import openai
import pytest

from apps.environments.models import Upload
from tests.support.clients import RunHandle, inline
from tests.support.installation import eventually
from tests.support.upstream import zip_of

RESTRICTED = {"access": "restricted", "allowed_domains": ["a.example", "b.example"]}


def test_a_run_takes_a_copy_of_its_template_and_of_an_upload(cast, server):
    sdk = cast.owner.sdk
    templates = sdk.beta.agents.environments.templates
    upload = sdk.files.create(file=("notes.txt", b"uploaded words\n"), purpose="user_data")
    archive = sdk.files.create(file=("app.zip", zip_of({"app.txt": "unpacked\n"})), purpose="user_data")
    template = templates.create(
        name="Base",
        files=[{"type": "file_id", "file_id": upload.id, "path": "notes.txt"}],
        env={"A": "template", "B": "template"},
        setup_commands=[{"command": "echo private-command > made"}],
        extra_body={"sandgate": {"workspace": {"entries": [{"type": "archive", "file_id": archive.id}]}}},
    )
    assert "private-command" not in template.to_json() and server.files_containing("uploaded words") == []
    assert sdk.files.content(upload.id).read() == b"uploaded words\n"
    assert [each.filename for each in sdk.files.list()] == ["app.zip", "notes.txt"]
    sdk.files.delete(upload.id)
    assert templates.update(template.id, name="Renamed").files[0].file_id == upload.id
    assert [each.name for each in cast.teammate.sdk.beta.agents.environments.templates.list()] == ["Renamed"]

    handle = cast.teammate.start(
        "cat notes.txt app.txt made; echo $A $B", env={"B": "run"}, environment={"environment_template_id": template.id}
    )
    templates.delete(template.id)
    assert handle.wait().outputs == ["uploaded words\nunpacked\nprivate-command\ntemplate run\n"]
    assert not any((server.data / "keys" / each.id).exists() for each in (upload, template))


@pytest.mark.parametrize(
    ("saved", "asked", "is_narrower"),
    [
        (RESTRICTED, None, True),
        (RESTRICTED, ["A.example."], True),
        (RESTRICTED, "disabled", True),
        (RESTRICTED, ["c.example"], False),
        (RESTRICTED, "enabled", False),
        (None, ["a.example"], False),
        ({"access": "enabled"}, ["c.example"], True),
    ],
)
def test_a_session_can_only_narrow_its_templates_network(cast, saved, asked, is_narrower):
    template = cast.owner.sdk.beta.agents.environments.templates.create(network=saved)
    options = {"network": asked, "environment": {"environment_template_id": template.id}}
    if is_narrower:
        network = cast.owner.sessions.retrieve(cast.owner.start(None, **options).id).environment.network
        assert network.access == (asked if isinstance(asked, str) else "restricted")
    else:
        with pytest.raises(openai.PermissionDeniedError, match="only narrow"):
            cast.owner.start(None, **options)


def test_an_upload_is_private_limited_and_can_expire(cast, server):
    files = cast.owner.sdk.files
    upload = files.create(
        file=("big", bytes(50 * 2**20)), purpose="user_data", expires_after={"anchor": "created_at", "seconds": 3600}
    )
    assert abs(upload.expires_at - time.time() - 3600) < 300
    with pytest.raises(openai.APIStatusError, match="limit of 50 MiB"):
        files.create(file=("bigger", bytes(50 * 2**20 + 1)), purpose="user_data")
    entry = {"type": "file_id", "file_id": upload.id, "path": "big"}
    with pytest.raises(openai.NotFoundError):
        cast.teammate.start(workspace=[entry])
    handle = cast.owner.finish("wc -c < big", workspace=[entry])
    assert handle.outputs == [f"{50 * 2**20}\n"]
    assert cast.owner.http.get(f"/api/v1/runs/{handle.id}/files/content?path=big").content == bytes(50 * 2**20)
    Upload.objects.filter(id=upload.id).update(expires_at="2000-01-01T00:00Z")
    eventually(lambda: not (server.data / "keys" / upload.id).exists())


def test_live_files_are_written_and_listed_in_pages(cast):
    handle, environments = cast.owner.start(None, files={"a/1": "x"}), cast.owner.sdk.beta.agents.environments
    environment_id = cast.owner.sessions.retrieve(handle.id).environment.id
    upload = cast.owner.sdk.files.create(file=("c", b"third\n"), purpose="user_data")
    assert environments.files.create(environment_id, **inline("/workspace/a.b/2", "second\n")).size_bytes == 7
    environments.files.create(environment_id, type="file_id", file_id=upload.id, path="c")
    assert environments.retrieve(environment_id).status == "connected"
    assert handle.send("cat a.b/2 c && rm c && touch d").wait().outputs == ["second\nthird\n"]

    paths = [f"/workspace/{path}" for path in ("a/1", "a.b/2", "d")]
    assert [each.path for each in environments.files.list(environment_id, limit=1, order="asc")] == paths
    assert [each.path for each in environments.files.list(environment_id, limit=2)] == paths[::-1]
    assert [each.path for each in environments.files.list(environment_id, path="/workspace/a")] == paths[:1]


def test_live_files_follow_no_link_and_spare_protected_paths(cast, tmp_path):
    (tmp_path / "host").write_text("the host's")
    handle = cast.owner.finish(
        f"ln -s {tmp_path} folder; ln -s {tmp_path}/host file; mkfifo pipe", files={".git/HEAD": ""}
    )
    files, environment_id = cast.owner.sdk.beta.agents.environments.files, handle.id.replace("run_", "env_")
    for path in ("file", "folder/host", "pipe", "../home", "/etc/passwd"):
        reply = cast.owner.http.get(f"/api/v1/runs/{handle.id}/files/content", params={"path": path})
        assert reply.status_code == 400 and "the host's" not in reply.text
    with pytest.raises(openai.BadRequestError, match="a link or a file is in the way"):
        files.create(environment_id, **inline("folder/new", "x"))
    with pytest.raises(openai.PermissionDeniedError, match="protected"):
        files.create(environment_id, **inline(".git/hooks/pre-commit", "x"))
    files.create(environment_id, **inline("file", "ours"))
    assert handle.send("cat file").wait().outputs[-1] == "ours"
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("host", "the host's")]


def test_the_pages_keep_what_they_do_not_change_of_a_template(cast):
    templates = cast.owner.sdk.beta.agents.environments.templates
    entries = [
        {"type": "git", "url": "https://a.example/x", "path": path, "ref": None, "depth": 3, "submodules": False}
        for path in ("/workspace/a", "/workspace/b")
    ]
    template = templates.create(
        files=[inline("kept", "kept")], extra_body={"sandgate": {"workspace": {"entries": entries}}}
    )
    typed, no_file = {"name": "New", "ref": "v2", "network": "disabled"}, {"uploads": ("", b"")}
    assert (
        cast.owner.web.post(f"/projects/{cast.project}/templates/{template.id}/", data=typed, files=no_file).status_code
        == 302
    )
    saved = templates.retrieve(template.id)
    assert (saved.name, len(saved.files), saved.sandgate["workspace"]["entries"]) == ("New", 1, entries)

    templates.update(template.id, extra_body={"sandgate": {"workspace": {"entries": []}}})
    typed = {"task": "cat kept", "model": "playbook", "project": cast.project.slug, "template": template.id}
    run_id = cast.owner.web.post("/runs/new/", data=typed, files=no_file).headers["location"].split("/")[2]
    assert RunHandle(cast.owner, run_id).wait().outputs == ["kept"]
