"""Which of its project's toolchains a run gets."""

from apps.backends.catalog import DEFAULT_BACKEND
from apps.core.prepared import Prepared, Slot
from apps.environments.models import Toolchain
from apps.environments.toolchain_layouts import ToolchainLayout
from apps.environments.toolchains import layouts_of
from apps.runs.models import Run

# Each step asks, and most projects have none.
_any_toolchain = Prepared(lambda: Toolchain.objects.filter(project_id=Slot("id")).values_list("id", "path")[:1])


def toolchains_of(run: Run) -> list[ToolchainLayout]:
    """Only a bubblewrap has the worker's own libraries, for which a toolchain on the worker was built."""
    if run.backend != DEFAULT_BACKEND or not _any_toolchain.first(id=run.project_id):
        return []
    return layouts_of(run.project_id)
