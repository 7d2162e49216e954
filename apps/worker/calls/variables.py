"""The environment variables that a sandbox's commands start with."""

import re
from collections.abc import Sequence

from apps.core.variables import CERTIFICATE_VARIABLES, PROXY_VARIABLES
from apps.environments.config_types import EnvironmentConfig
from apps.environments.toolchain_layouts import ToolchainLayout
from sandgate_sandbox import java_files
from sandgate_sandbox.places import (
    CA_BUNDLE,
    CODE,
    HOME,
    INSTALLED,
    JAVA_TRUST_STORE,
    NODE_PRELOAD,
    PROXY_ADDRESS,
    SYSTEM_PATH,
)

# The names by which a server in the sandbox prints its own address. None has brackets, which httpx can't read.
OWN_HOSTS = "localhost,127.0.0.1,::1,sandbox,0.0.0.0,::,.localhost,localhost.localdomain,127.0.0.0/8"
HOLD_TIMEOUT = "150"  # in seconds, and longer than a connection is held
JVM_OPTIONS = " ".join(
    f"-D{setting}" for setting in (*java_files.proxy_properties(), f"javax.net.ssl.trustStore={JAVA_TRUST_STORE}")
)
# A run's own value of one of these is added to ours.
OPTIONS = {
    "NODE_OPTIONS": f"--require {NODE_PRELOAD}",
    "MAVEN_OPTS": f"{JVM_OPTIONS} -Daether.connector.http.useSystemProperties=true",
    "GRADLE_OPTS": JVM_OPTIONS,
}
BASE_VARIABLES = {
    "PATH": f"{HOME}/.local/bin:{INSTALLED}/bin:{SYSTEM_PATH}:{CODE}/bin",
    "HOME": HOME,
    "USER": "agent",
    "LANG": "C.UTF-8",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
    "NODE_PATH": f"{HOME}/.local/lib/node_modules:{INSTALLED}/lib/node_modules",
    **dict.fromkeys(PROXY_VARIABLES, "http://{}:{}".format(*PROXY_ADDRESS)),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), OWN_HOSTS),
    **dict.fromkeys(CERTIFICATE_VARIABLES, CA_BUNDLE),
    "NODE_USE_ENV_PROXY": "1",
    **dict.fromkeys(("PIP_DEFAULT_TIMEOUT", "UV_HTTP_TIMEOUT", "CARGO_HTTP_TIMEOUT"), HOLD_TIMEOUT),
    "UV_LINK_MODE": "copy",  # its cache is on another mount than the workspace
    # Each would be a request that nobody asked for.
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    "NPM_CONFIG_AUDIT": "false",
}
USUAL_PATH = re.compile(r"\$PATH|\$\{PATH\}")
HOME_AT_START = re.compile(r"(~|\$HOME|\$\{HOME\})(?=/|$)")


def variables_for(
    environment: EnvironmentConfig, toolchains: Sequence[ToolchainLayout], defaults: dict[str, str]
) -> dict[str, str]:
    """Return Sandgate's variables with the toolchains' and `defaults`, and then the run's own over them."""
    given = environment.variables
    ours = BASE_VARIABLES | defaults
    for toolchain in reversed(toolchains):
        ours |= toolchain.variables
    given_to_npm = {name.upper() for name in given if name.lower().startswith("npm_config_")}  # it reads either case
    variables = {name: value for name, value in ours.items() if name not in given_to_npm} | given
    for name, options in OPTIONS.items():
        variables[name] = f"{options} {given.get(name, '')}".strip()
    variables["PATH"] = path_for(environment, toolchains)
    return variables


def path_for(environment: EnvironmentConfig, toolchains: Sequence[ToolchainLayout]) -> str:
    """The usual folders follow a run's own, or stand where it says $PATH. Setup and `apply_patch` need them."""
    usual = BASE_VARIABLES["PATH"].split(":")
    # Only the run's own Python finds `packages.python`, so then no toolchain's may come before it.
    place = usual.index(f"{INSTALLED}/bin") + bool(environment.packages.python)
    usual[place:place] = [folder for toolchain in toolchains for folder in toolchain.bin_folders]
    folders = []
    for folder in [*environment.variables.get("PATH", "").split(":"), "$PATH"]:
        if USUAL_PATH.fullmatch(folder):
            folders += usual
        elif home := HOME_AT_START.match(folder):
            folders.append(HOME + folder[home.end() :])
        elif folder:
            folders.append(folder)
    return ":".join(dict.fromkeys(folders))
