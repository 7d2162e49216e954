import platform

import pytest

pytestmark = pytest.mark.backend
BUILD = (
    "mkdir image && cp /bin/busybox image && printf 'FROM scratch\\nCOPY busybox /\\n' > image/Dockerfile"
    " && docker build -qt made image >/dev/null"
    " && docker run -v /workspace:/w made /busybox sh -c 'id -u; echo > /w/free; echo > /w/.git/HEAD'"
)


def test_a_guest_has_its_own_kernel_and_engine_and_even_its_root_keeps_off_protected_paths(cast, server):
    cast.use("microvm-docker", is_default=True)
    task = f"uname -r\n{BUILD} || tail -5 /tmp/dockerd.log"
    handle = cast.owner.start(task, files={".git/HEAD": "kept"}).wait(seconds=300)
    kernel, contained = handle.outputs
    assert kernel.strip() != platform.release()
    assert kernel.endswith("amd64\n")
    assert "0" in contained.split("\n"), contained
    assert "Read-only file system" in contained, contained
    workspace = server.workspace(handle.id)
    assert (workspace / ".git/HEAD").read_text() == "kept"
    assert (workspace / "free").stat().st_uid != 0
    assert "slow, and not a security boundary" in handle.page
