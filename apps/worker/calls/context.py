"""What is in force for a command at the moment when it starts."""

from dataclasses import dataclass

from apps.backends.toolchains import toolchains_of
from apps.core.masking import Secrets
from apps.egress import credentials, registries
from apps.environments.config_types import Packages
from apps.environments.toolchain_layouts import ToolchainLayout
from apps.policy.decide import Boundary
from apps.policy.document import SandboxMode
from apps.runs.models import Run
from apps.runs.selectors import protected_in
from apps.vault.masking import known_secrets
from apps.worker.calls.variables import variables_for
from sandgate_sandbox.places import HOME, INSTALLED


@dataclass(frozen=True)
class CommandContext:
    """This is read under the run's lock, in the commit that marks a call as running."""

    mode: SandboxMode
    protected: list[str]  # paths in the workspace that are read-only
    secrets: Secrets  # to mask in its output
    placeholders: dict[str, str]  # variables that stand for credentials, which only the proxy has
    toolchains: list[ToolchainLayout]

    @classmethod
    def of(cls, run: Run, boundary: Boundary) -> "CommandContext":
        return cls(
            boundary.mode,
            protected_in(run, boundary),
            known_secrets(run.project_id, run.owner_id),
            credentials.placeholder_variables(run),
            toolchains_of(run),
        )

    def variables(self, run: Run, *, is_setup: bool, tty: bool) -> dict[str, str]:
        is_online = is_setup or run.environment.network.access != "disabled" or run.environment.packages != Packages()
        defaults = {
            **(registries.configured().variables if is_online else {}),
            "NPM_CONFIG_PREFIX": INSTALLED if is_setup else f"{HOME}/.local",
            "TERM": "xterm" if tty else "dumb",
        }
        return variables_for(run.environment, self.toolchains, defaults) | self.placeholders
