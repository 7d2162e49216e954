import functools
import hashlib
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from apps.policy.document import SandboxMode
from apps.worker.sandboxes.containers.mount_sources import MountSources
from apps.worker.sandboxes.protocol import SandboxSpec
from tests.support.engine import IMAGE
from tests.support.installation import eventually, scratch_folder
from tests.support.upstream import write_files

pytestmark = pytest.mark.backend
CONTROL = (
    "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: Tests <tests@example.com>\nDescription: Greets\n"
)


@pytest.fixture
def mirror():
    """Serve a mirror with one package, whose script runs as root."""
    folder = scratch_folder()
    files = {"DEBIAN/control": CONTROL, "DEBIAN/postinst": "#!/bin/sh\nid -u > /etc/installed-by; ls -A /workspace"}
    write_files(folder / "package", {**files, "usr/bin/greet": "#!/bin/sh\necho hello"})
    for name in ("DEBIAN/postinst", "usr/bin/greet"):
        (folder / "package" / name).chmod(0o755)
    subprocess.run(["dpkg-deb", "--build", "package", "greeter.deb"], cwd=folder, check=True, capture_output=True)
    content = (folder / "greeter.deb").read_bytes()
    index = f"{CONTROL}Filename: greeter.deb\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"
    (folder / "Packages").write_text(index)
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as served:
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield f"http://mirror.test:{served.server_port}"
        served.shutdown()


def derived_image(engine, name, script):
    container = engine.api.create_container(IMAGE, ["sh", "-c", script], network_disabled=True)
    engine.api.start(container)
    engine.api.wait(container)
    engine.api.commit(container, name)
    return name


def test_system_packages_survive_a_suspension_and_go_with_the_run(cast, server, engine, mirror):
    image = derived_image(engine, "with-a-mirror", f"echo 'deb [trusted=yes] {mirror} ./' > /etc/apt/sources.list")
    cast.use("docker", options={"image": image}, is_default=True)
    cast.set_policy(network={"hosts": {"mirror.test": "127.0.0.1"}})
    task = "greet; cat /etc/installed-by; touch /etc/x || echo read-only"
    handle = cast.owner.start(task, files={"mine": ""}, environment={"packages": {"system": ["greeter"]}})
    assert handle.wait(seconds=200).outputs[0].split()[:2] == ["hello", "0"]
    assert "read-only" in handle.outputs[0]

    [container, _] = engine.objects_of(handle.id)
    given = engine.api.inspect_container(container["Id"])["HostConfig"]
    assert given["CapDrop"] == ["ALL"]
    assert given["CapAdd"] is None
    assert given["NetworkMode"] == "none"
    assert given["Memory"] == 2**31
    assert given["PidsLimit"] == 512
    assert given["LogConfig"]["Type"] == "none"

    cast.set("limits", idle_seconds=1)
    eventually(lambda: not server.workspace(handle.id).exists())
    assert engine.objects_of(handle.id) == []
    cast.set("limits")
    assert handle.send("greet").wait().outputs[1] == "hello\n"
    cast.officer.erase(handle)
    assert engine.objects_of(handle.id) == []


def test_it_runs_on_gvisor(cast, engine):
    cast.use("docker", options={"image": IMAGE, "runtime": "runsc"}, is_default=True)
    handle = cast.owner.finish("uname -r; touch free .git/sneaked; echo * .git/*", files={".git/HEAD": ""})
    assert handle.outputs[0].startswith("4.4.0\n")
    assert handle.outputs[0].endswith("free outputs .git/HEAD\n")
    assert "A Docker container on runsc" in handle.page


def test_an_image_without_python_fails_setup_with_the_cause(cast, engine):
    cast.use("docker", options={"image": derived_image(engine, "no-python", "rm /usr/bin/python3")}, is_default=True)
    assert "the image doesn't start python3" in cast.owner.finish("true").session.error


def test_a_link_that_stood_in_a_protected_paths_place_for_a_moment_is_noticed(cast, server):
    handle = cast.owner.finish("mkdir .aws")
    sources = MountSources(SandboxSpec(handle.id, SandboxMode.WORKSPACE_WRITE, [".aws"]))
    protected = server.workspace(handle.id) / ".aws"
    assert sources.were_untouched
    protected.rename(protected.with_name("aside")).rename(protected)
    assert not sources.were_untouched
    sources.close()
