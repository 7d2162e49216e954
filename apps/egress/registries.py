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
from typing import Any

from apps.core.addresses import is_web_address
from apps.core.host_names import Destination
from apps.environments.config_types import EnvironmentConfig

SANDBOX_PATH = "/usr/local/bin:/usr/bin"
PIP_INDEX = "PIP_INDEX_URL"
PIP_EXTRA = "PIP_EXTRA_INDEX_URL"
NPM_REGISTRY = "NPM_CONFIG_REGISTRY"
PRINT_PIP_SETTINGS = """
import json
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("install").parse_args([])
print(json.dumps([options.index_url, options.extra_index_urls, PyPI.simple_url, PyPI.file_storage_domain]))
"""


@dataclass(frozen=True)
class Registries:
    variables: dict[str, str]  # They point a sandbox's tools at the same indexes.
    file_hosts: dict[Destination, Destination]  # by index. pip's default index keeps its files on another host.

    def destinations(self, environment: EnvironmentConfig, mirrors: Sequence[str] = ()) -> frozenset[Destination]:
        """Return what `setup_network: registries` lets this environment's setup reach."""
        overrides = {name.upper(): value for name, value in environment.variables.items()}
        variables = self.variables | overrides
        urls = []
        for name in (PIP_INDEX, PIP_EXTRA, NPM_REGISTRY):
            urls += variables.get(name, "").split()
        urls += mirrors
        urls += [repository.url for repository in environment.repositories]

        destinations = set()
        for url in urls:
            if is_web_address(url):
                with contextlib.suppress(ValueError):
                    destinations.add(Destination.of_url(url))
        file_hosts = {file_host for index, file_host in self.file_hosts.items() if index in destinations}
        return frozenset(destinations | file_hosts)


@functools.cache
def configured() -> Registries:
    npm = shutil.which("npm", path=SANDBOX_PATH)
    urls_by_variable = {NPM_REGISTRY: [_output_of(npm, "config", "get", "registry")]}
    file_hosts = {}
    if pip_settings := _pip_settings():
        index, extra_indexes, default_index, default_file_host = pip_settings
        urls_by_variable[PIP_EXTRA] = extra_indexes
        urls_by_variable[PIP_INDEX] = [index]
        file_hosts[Destination.of_url(default_index)] = Destination(default_file_host, 443)

    variables = {}
    for name, urls in urls_by_variable.items():
        web_urls = [_without_login(url) for url in urls if is_web_address(url)]
        if web_urls:
            variables[name] = " ".join(web_urls)
    return Registries(variables, file_hosts)


def _pip_settings() -> list[Any] | None:
    """Ask the pip that a sandbox would run, or else our own."""
    for python in (shutil.which("python3", path=SANDBOX_PATH), sys.executable):
        if output := _output_of(python, "-c", PRINT_PIP_SETTINGS):
            return json.loads(output.splitlines()[-1])
    return None


def _without_login(url: str) -> str:
    """Remove the user name and password, which are the server's own and must stay outside the sandbox."""
    return re.sub(r"://[^/]*@", "://", url)


def _output_of(program: str | None, *arguments: str) -> str:
    """Return what the program prints, or "" if it is missing or fails."""
    if not program:
        return ""
    variables = {**os.environ, "NPM_CONFIG_LOGS_MAX": "0", "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
    try:
        done = subprocess.run(
            [program, *arguments], capture_output=True, text=True, cwd="/", env=variables, timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()
