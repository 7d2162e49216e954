import hashlib

import openai
import pytest


def artifacts(handle):
    return {artifact.path: artifact for artifact in handle.owner.sessions.artifacts.list(handle.id, order="asc")}


def content(handle, artifact):
    return handle.owner.sessions.artifacts.content(artifact.id, session_id=handle.id)


def test_outputs_become_artifacts_byte_for_byte(cast):
    handle = cast.owner.finish(
        "mkdir outputs/a; head -c 2500000 /dev/urandom > outputs/a/big; : > outputs/empty; sha256sum outputs/a/big"
    )
    found = artifacts(handle)
    assert {path: each.size_bytes for path, each in found.items()} == {
        "/workspace/outputs/a/big": 2_500_000,
        "/workspace/outputs/empty": 0,
    }
    download = content(handle, found["/workspace/outputs/a/big"])
    assert hashlib.sha256(download.content).hexdigest() in handle.outputs[0]
    assert download.response.headers["content-disposition"] == 'attachment; filename="big"'
    assert content(handle, found["/workspace/outputs/empty"]).content == b""


def test_a_later_turn_publishes_only_what_it_wrote_and_changes_no_earlier_artifact(cast):
    handle = cast.owner.finish("echo one > outputs/changed; echo same > outputs/kept")
    first = artifacts(handle)["/workspace/outputs/changed"]
    handle.send("echo two > outputs/changed").wait()
    everything = list(cast.owner.sessions.artifacts.list(handle.id, order="asc"))
    assert [content(handle, each).text for each in everything] == ["one\n", "same\n", "two\n"]
    assert everything[2].turn_id != first.turn_id


def test_a_deleted_artifact_is_gone_and_is_not_published_again(cast):
    handle = cast.owner.finish("echo x > outputs/x")
    [artifact] = artifacts(handle).values()
    assert cast.owner.sessions.artifacts.retrieve(artifact.id, session_id=handle.id) == artifact
    with pytest.raises(openai.PermissionDeniedError):
        cast.reviewer.sessions.artifacts.delete(artifact.id, session_id=handle.id)
    assert cast.owner.sessions.artifacts.delete(artifact.id, session_id=handle.id).deleted
    with pytest.raises(openai.NotFoundError):
        content(handle, artifact)
    assert artifacts(handle.send("true").wait()) == {}


def test_links_pipes_and_oversized_files_are_named_and_not_published(cast, server):
    secret = server.data / "state" / "secret-key"
    handle = cast.owner.finish(
        f"cd outputs; ln -s {secret} link; ln -s {secret.parent} folder; "
        "mkfifo pipe; truncate -s 201M huge; echo ok > fine"
    )
    assert list(artifacts(handle)) == ["/workspace/outputs/fine"]
    notice = handle.items[-1].content[0].text
    assert all(f"outputs/{name} is" in notice for name in ("link", "folder", "pipe", "huge"))

    handle.send(f"rm -r outputs; ln -s {secret.parent} outputs").wait()
    assert list(artifacts(handle)) == ["/workspace/outputs/fine"]


def test_a_file_name_with_invalid_utf8_and_a_newline_still_downloads(cast):
    handle = cast.owner.finish(r"echo x > outputs/$'a\xff\n\"b'")
    [artifact] = artifacts(handle).values()
    assert content(handle, artifact).text == "x\n"
