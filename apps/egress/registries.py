"""The package indexes that pip and npm are configured for on this machine. The tools themselves are asked."""

import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from apps.core.addresses import is_web_address
from apps.core.hosts import Destination
from apps.environments.shapes import EnvironmentConfig

SANDBOX_PATH = "/usr/local/bin:/usr/bin"
PIP_INDEX, PIP_EXTRA, NPM_REGISTRY = "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "NPM_CONFIG_REGISTRY"
ASK_PIP = """
import json
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("install").parse_args([])
print(json.dumps([options.index_url, options.extra_index_urls, PyPI.simple_url, PyPI.file_storage_domain]))
"""


@dataclass(frozen=True)
class Registries:
    variables: dict[str, str]  # that point a sandbox's tools at the same indexes
    # pip's default index keeps its files on another host.
    file_hosts: dict[Destination, Destination]

    def destinations(self, environment: EnvironmentConfig, mirrors: Sequence[str] = ()) -> frozenset[Destination]:
        """What `setup_network: registries` lets this environment's setup reach."""
        chosen = self.variables | {name.upper(): value for name, value in environment.variables.items()}
        urls = [url for name in (PIP_INDEX, PIP_EXTRA, NPM_REGISTRY) for url in chosen.get(name, "").split()]
        found = set()
        for url in filter(
            is_web_address, [*urls, *mirrors, *(repository.url for repository in environment.repositories)]
        ):
            with contextlib.suppress(ValueError):
                found.add(Destination.of_url(url))
        return frozenset(found | {files for index, files in self.file_hosts.items() if index in found})


@functools.cache
def configured() -> Registries:
    urls = {NPM_REGISTRY: [_ask(shutil.which("npm", path=SANDBOX_PATH), "config", "get", "registry")]}
    file_hosts = {}
    pythons = (shutil.which("python3", path=SANDBOX_PATH), sys.executable)
    if answer := next(filter(None, (_ask(python, "-c", ASK_PIP) for python in pythons)), ""):
        index, urls[PIP_EXTRA], default, file_host = json.loads(answer.splitlines()[-1])
        urls[PIP_INDEX], file_hosts = [index], {Destination.of_url(default): Destination(file_host, 443)}
    # A password in one of them is the server's own, and stays outside.
    bare = {
        name: [re.sub(r"://[^/]*@", "://", url) for url in filter(is_web_address, each)] for name, each in urls.items()
    }
    return Registries({name: " ".join(each) for name, each in bare.items() if each}, file_hosts)


def _ask(program: str | None, *arguments: str) -> str:
    quiet = {**os.environ, "NPM_CONFIG_LOGS_MAX": "0", "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if program:
            return subprocess.run(
                [program, *arguments], capture_output=True, text=True, cwd="/", env=quiet, timeout=30, check=True
            ).stdout.strip()
    return ""
