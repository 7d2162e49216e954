"""A Docker engine of the tests' own, from Debian's packages, in a network and mount namespace of its own."""

import json
import os
import subprocess
from pathlib import Path

import docker

from tests.support.installation import eventually, scratch_folder

FIXTURES = Path(__file__).parents[2] / ".venv" / "backends"
GUEST = FIXTURES / "guest"
PROGRAMS = FIXTURES / "engine"
PROVIDERS_PYTHON = FIXTURES.parent / "providers/bin/python"
IMAGE = "sandgate-test/debian:1"
START = 'mount --make-rprivate /; mount -t tmpfs tmpfs /run; exec dockerd --config-file "$0"'


class Engine:
    def __init__(self):
        self.folder = scratch_folder()
        self.url = f"unix://{self.folder}/socket"
        self._process = None

    def start(self):
        if self._process:
            return self
        assert os.geteuid() == 0, "These tests start a Docker engine, which takes root."
        settings = {
            "hosts": [self.url],
            "data-root": str(self.folder / "data"),
            "cgroup-parent": f"{self.folder.name}",
            "deprecated-key-path": str(self.folder / "key.json"),
            "bridge": "none",
            "runtimes": {"runsc": {"path": str(PROGRAMS / "usr/bin/runsc"), "runtimeArgs": ["--network=none"]}},
            **dict.fromkeys(("iptables", "ip-forward", "ip-masq"), False),
        }
        (self.folder / "daemon.json").write_text(json.dumps(settings))
        path = f"{PROGRAMS}/usr/sbin:{PROGRAMS}/usr/bin:{os.environ['PATH']}"
        with (self.folder / "log").open("w") as log:
            command = ["unshare", "--net", "--mount", "sh", "-ec", START, self.folder / "daemon.json"]
            self._process = subprocess.Popen(command, env={"PATH": path}, stdout=log, stderr=log)
        eventually(lambda: (self.folder / "socket").exists() or self._process.poll() is not None)
        assert self._process.poll() is None, (self.folder / "log").read_text()
        self.api = docker.APIClient(self.url, version="auto", timeout=200)
        with subprocess.Popen(["sqfs2tar", "--no-xattr", GUEST / "root.squashfs"], stdout=subprocess.PIPE) as root:
            self.api.import_image_from_stream(iter(lambda: root.stdout.read(2**20), b""), *IMAGE.split(":"))
        return self

    def objects_of(self, run_id):
        label = {"label": f"sandgate.run={run_id}"}
        containers = self.api.containers(all=True, filters=label)
        images = self.api.images(filters=label)
        volumes = self.api.volumes(filters=label)["Volumes"] or []
        return [*containers, *images, *volumes]

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait(60)
            for cgroup in Path("/sys/fs/cgroup").glob(f"**/{self.folder.name}"):
                subprocess.run(["find", cgroup, "-depth", "-type", "d", "-delete"], check=False)
