"""The package registries: those that this machine's tools use, and those that an admin lists."""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from django.conf import settings

from apps.core.addresses import is_web_address
from apps.core.host_names import Destination
from apps.core.threads import log_and_continue
from apps.egress import default_registries, mirrors
from apps.egress.mirrors import ToolSettings
from apps.environments.config_types import EnvironmentConfig
from apps.environments.toolchain_layouts import ToolchainLayout

# Each holds the addresses of registries. A run's own value replaces the server's.
PIP_AND_NPM_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "NPM_CONFIG_REGISTRY")
UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
REGISTRY_VARIABLES = (*PIP_AND_NPM_VARIABLES, *UV_VARIABLES, "GOPROXY")

_asking = threading.Lock()


@dataclass(frozen=True)
class Registries:
    variables: dict[str, str]  # These and the files point a sandbox's tools at the same registries.
    files: dict[str, bytes]
    urls: list[str]  # the registries that no variable names
    file_hosts: dict[str, str]  # by index. pip's default index keeps its files on another host.

    def destinations(
        self, environment: EnvironmentConfig, mirrors: Sequence[str] = (), *, only_pip_and_npm: bool = False
    ) -> frozenset[Destination]:
        """Return the registries of a run with this environment, and the hosts of its repositories."""
        variables = self.variables | {name.upper(): value for name, value in environment.variables.items()}
        if only_pip_and_npm:
            urls = _urls_in({name: variables.get(name, "") for name in PIP_AND_NPM_VARIABLES})
        else:
            urls = [*self.urls, *_urls_in(variables)]
        urls += mirrors
        urls += [repository.url for repository in environment.repositories]
        destinations = _destinations_of(urls)
        file_hosts = [host for index, host in self.file_hosts.items() if Destination.of_url(index) in destinations]
        return frozenset(destinations | _destinations_of(file_hosts))


def configured() -> Registries:
    """A worker calls this as it starts, so that no run waits for the tools' answers."""
    with _asking:
        return _ask_tools()


def of_toolchains(toolchains: Sequence[ToolchainLayout]) -> list[str]:
    """Return the addresses of the registries that a project's toolchains use unless told otherwise."""
    path = ":".join(folder for toolchain in toolchains for folder in toolchain.bin_folders)
    variables = {name: value for toolchain in toolchains for name, value in toolchain.variables.items()}
    return _defaults_on(path, variables.get("RUSTUP_HOME"), configured().variables)


@functools.cache
def _ask_tools() -> Registries:
    askers = (mirrors.of_python, mirrors.of_npm, mirrors.of_go, mirrors.of_cargo, mirrors.of_maven)
    variables: dict[str, str] = {}
    files: dict[str, bytes] = {}
    file_hosts: dict[str, str] = {}
    urls = list(settings.REGISTRIES)
    with ThreadPoolExecutor(len(askers)) as threads:
        for answer in threads.map(_answer_of, askers):
            variables |= answer.variables
            files |= answer.files
            file_hosts |= answer.file_hosts
            urls += answer.urls
    rustup_home = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")
    urls += _defaults_on(mirrors.search_path(), rustup_home, variables)
    return Registries(variables, files, urls, file_hosts)


def _answer_of(ask: Callable[[], ToolSettings]) -> ToolSettings:
    """One tool's malformed settings must not cost the others theirs."""
    with log_and_continue("Reading a package tool's settings"):
        return ask()
    return ToolSettings()


def _defaults_on(path: str, rustup_home: str | None, variables: Mapping[str, str]) -> list[str]:
    """Return the default registries of the tools on this PATH, except those that `variables` replace."""
    defaults = default_registries.of_go(path) | {"NPM_CONFIG_REGISTRY": " ".join(default_registries.of_npm(path))}
    return [
        *_urls_in({name: value for name, value in defaults.items() if name not in variables}),
        *default_registries.of_maven(path),
        *default_registries.of_gradle(path),
        *default_registries.of_cargo(path, rustup_home),
    ]


def _urls_in(variables: Mapping[str, str]) -> list[str]:
    urls = [url for name in REGISTRY_VARIABLES for url in re.findall(r"https?://[^\s,|]+", variables.get(name, ""))]
    # Go's database of checksums is given as its host with an optional key, and then optionally its address.
    checksums = variables.get("GOSUMDB", "").split()
    if checksums and checksums != ["off"]:
        urls.append(checksums[1] if len(checksums) > 1 else f"https://{checksums[0].partition('+')[0]}")
    return urls


def _destinations_of(urls: Iterable[str]) -> set[Destination]:
    destinations = set()
    for url in urls:
        if is_web_address(url):
            with contextlib.suppress(ValueError):
                destinations.add(Destination.of_url(url))
    return destinations
