"""What is in force for a command at the moment when it starts."""

from dataclasses import dataclass

from apps.core.masking import Secrets
from apps.core.variables import CERTIFICATE_VARIABLES, PROXY_VARIABLES
from apps.egress import credentials, registries
from apps.environments.config_types import Packages
from apps.policy.decide import Boundary
from apps.policy.document import SandboxMode
from apps.runs.models import Run
from apps.runs.selectors import protected_in
from apps.vault.masking import known_secrets
from sandgate_sandbox.places import CA_BUNDLE, CODE, HOME, INSTALLED, NODE_PRELOAD, PROXY_ADDRESS

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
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
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1,sandbox"),
    **dict.fromkeys(CERTIFICATE_VARIABLES, CA_BUNDLE),
    "NODE_USE_ENV_PROXY": "1",
    "PIP_DEFAULT_TIMEOUT": "150",  # longer than a connection is held
    # Each would be a connection that nobody asked for.
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
}


@dataclass(frozen=True)
class CommandContext:
    """This is read under the run's lock, in the commit that marks a call as running."""

    mode: SandboxMode
    protected: list[str]  # paths in the workspace that are read-only
    secrets: Secrets  # to mask in its output
    placeholders: dict[str, str]  # variables that stand for credentials, which only the proxy has

    @classmethod
    def of(cls, run: Run, boundary: Boundary) -> "CommandContext":
        return cls(
            boundary.mode,
            protected_in(run, boundary),
            known_secrets(run.project_id, run.owner_id),
            credentials.placeholder_variables(run),
        )

    def variables(self, run: Run, *, is_setup: bool, tty: bool) -> dict[str, str]:
        given = run.environment.variables
        is_online = is_setup or run.environment.network.access != "disabled" or run.environment.packages != Packages()
        overridden = {name.upper() for name in given}  # npm reads its names in either case
        indexes = registries.configured().variables if is_online else {}
        return {
            **BASE_VARIABLES,
            **{name: value for name, value in indexes.items() if name not in overridden},
            "NPM_CONFIG_PREFIX": INSTALLED if is_setup else f"{HOME}/.local",
            "TERM": "xterm" if tty else "dumb",
            **given,
            "NODE_OPTIONS": f"--require {NODE_PRELOAD} {given.get('NODE_OPTIONS', '')}".strip(),
            **self.placeholders,
        }
