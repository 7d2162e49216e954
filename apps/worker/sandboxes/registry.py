"""Finding a run's backend, and what a worker does for all of them at once."""

from typing import Any

from django.conf import settings

from apps.backends.catalog import DEFAULT_BACKEND, KINDS, Place
from apps.runs.models import Run
from apps.worker.sandboxes.bubblewrap_backend import BubblewrapBackend
from apps.worker.sandboxes.containers.backend import DockerBackend
from apps.worker.sandboxes.folder_backend import FolderBackend
from apps.worker.sandboxes.microvm.backend import MicroVmBackend
from apps.worker.sandboxes.remote.executors import ExecutorBackend
from apps.worker.sandboxes.remote.hosted import HostedBackend
from apps.worker.sandboxes.run_folder import RunFolder, worker_tag
from sandgate_sandbox import mount_tables
from sandgate_sandbox.untrusted_files import remove_tree


def backend_named(name: str = DEFAULT_BACKEND, options: dict[str, Any] | None = None) -> FolderBackend:
    return _class_of(name)(name, options or {})


def _class_of(name: str) -> type[FolderBackend]:
    place = KINDS[name].place
    if place is Place.EXECUTOR:
        return ExecutorBackend
    if place is Place.PROVIDER:
        return HostedBackend
    if name == DEFAULT_BACKEND:
        return BubblewrapBackend
    if name == "docker":
        return DockerBackend
    return MicroVmBackend


def backend_of(run_id: str) -> FolderBackend:
    """The run's folder is asked first, because it names the backend even once the run is erased."""
    stored = Run.objects.filter(id=run_id).values_list("backend", "backend_options")
    name, options = RunFolder(run_id).backend or stored.first() or (DEFAULT_BACKEND, {})
    return backend_named(name, options)


def present_runs() -> set[str]:
    """Return the ids of the runs that have a folder or a process on this worker."""
    names = {folder.name for folder in settings.DATA.runs.iterdir()}
    names.update(mount_tables.processes_by_run(worker_tag()))
    return {name for name in names if name.startswith("run_")}


def release_leftovers() -> None:
    for folder in settings.DATA.runs.glob("run_*"):
        name, options = RunFolder(folder.name).backend or (DEFAULT_BACKEND, {})
        backend_named(name, options).release_leftovers(folder.name)


def remove_set_aside() -> None:
    for folder in settings.DATA.runs.glob("aside_*"):
        remove_tree(folder)
