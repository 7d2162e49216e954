"""Which of its project's toolchains a run gets."""

from apps.backends.catalog import DEFAULT_BACKEND
from apps.environments.toolchain_layouts import ToolchainLayout
from apps.environments.toolchains import layouts_of
from apps.runs.models import Run


def toolchains_of(run: Run) -> list[ToolchainLayout]:
    """Only a bubblewrap has the worker's own libraries, for which a toolchain on the worker was built."""
    return layouts_of(run.project_id) if run.backend == DEFAULT_BACKEND else []
