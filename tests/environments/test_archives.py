import base64
import tarfile

import openai
import pytest

from tests.support.upstream import tar_of, zip_of

LINK = tarfile.SYMTYPE
HARD_LINK = tarfile.LNKTYPE


def archive(data, path="/workspace"):
    return {"type": "archive", "data": base64.b64encode(data).decode(), "path": path}


def test_archives_unpack_with_their_modes_and_links_and_files_go_on_top(cast):
    tar = tar_of(
        {"./bin/tool": b"#!/bin/sh\necho tool", "tool": (LINK, "bin/tool"), "a": b"a", "same": (HARD_LINK, "a")}
    )
    workspace = [archive(zip_of({"x\\y.txt": "zip", "z": "old"}), "lib"), archive(tar)]
    handle = cast.owner.finish(
        "./tool; cat same lib/x/y.txt lib/z; touch a lib/x/new", workspace=workspace, files={"lib/z": "new"}
    )
    assert (handle.outputs, handle.exit_codes) == (["tool\nazipnew"], [0])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: zip_of({"../out": ""}), "climbs"),
        (lambda: zip_of({"..\\out": ""}), "climbs"),
        (lambda: tar_of({"/etc/out": b""}), "absolute"),
        (lambda: tar_of({"link": (LINK, "/etc")}), "points outside"),
        (lambda: tar_of({"a": (LINK, "."), "b": (LINK, "a/..")}), "points outside"),
        (lambda: tar_of({"link": (LINK, "dir"), "link/file": b""}), "through a link"),
        (lambda: tar_of({"hard": (HARD_LINK, "missing")}), "outside the archive"),
        (lambda: tar_of({"pipe": (tarfile.FIFOTYPE, "")}), "device or a pipe"),
        (lambda: zip_of({"zeros": bytes(40 * 2**20)}), "archive bomb"),
        (lambda: tar_of({"zeros": bytes(40 * 2**20)}), "archive bomb"),
        (lambda: tar_of({"a": bytes(2**20), **{str(n): (HARD_LINK, "a") for n in range(99)}}), "archive bomb"),
        (lambda: zip_of({f"{n}/" + "a/" * 50 + "f": "" for n in range(2000)}), "100,000 members"),
        (lambda: zip_of({"a": "text"})[:-9], "damaged"),
    ],
)
def test_an_archive_that_escapes_or_is_a_bomb_is_refused(cast, make, words):
    with pytest.raises(openai.BadRequestError, match=words):
        cast.owner.start(workspace=[archive(make())])
    assert cast.owner.get("/runs")["data"] == []
