"""Docker and Podman: a container for each sandbox, over the run's folder on the worker."""

import contextlib
from collections.abc import Sequence

from apps.environments.config_types import Folder
from apps.worker.sandboxes.bubblewrap_backend import kill_bubblewraps
from apps.worker.sandboxes.containers import engine, system_layer
from apps.worker.sandboxes.containers.container import Container, remove_container
from apps.worker.sandboxes.containers.mount_sources import MountSources
from apps.worker.sandboxes.folder_backend import FolderBackend, as_sandbox_error
from apps.worker.sandboxes.protocol import Sandbox, SandboxSpec
from apps.worker.sandboxes.run_folder import RunFolder
from sandgate_sandbox.errors import SandboxError

START_ATTEMPTS = 3


class DockerBackend(FolderBackend):
    _installer: Container | None = None  # the latest container that installed system packages

    def check_available(self) -> str:
        with engine.api() as api:
            api.ping()
        facts = engine.facts()
        return f"{facts['Product']} {facts['ServerVersion']}"

    def create_workspace(self, run_id: str, mounted: Sequence[Folder]) -> None:
        super().create_workspace(run_id, mounted)
        RunFolder(run_id).system.mkdir(mode=0o700)

    def start(self, spec: SandboxSpec) -> Sandbox:
        image = self._image
        with as_sandbox_error():
            image_id = system_layer.image_with_packages(spec.run_id, image.id)
            for _ in range(START_ATTEMPTS):
                with contextlib.ExitStack() as undo:
                    sources = undo.enter_context(contextlib.closing(MountSources(spec)))
                    container = Container(spec, image, image_id, self.options.get("runtime", ""), sources)
                    if sources.were_untouched:
                        undo.pop_all()
                        if spec.is_system:
                            self._installer = container
                        return container
                    container.close()
                    container.listener.close()
        raise SandboxError("a protected path, or a folder above one, kept changing while the container started")

    def system_mirrors(self) -> list[str]:
        return self._image.mirrors

    def save_system_packages(self, run_id: str) -> None:
        if system_layer.is_saved(run_id):
            return
        if not self._installer or not self._installer.is_alive:
            raise SandboxError("its container ended before the packages were saved")
        system_layer.save(run_id, self._installer.id)

    def discard_rehearsal(self, run_id: str) -> None:
        with engine.api() as api:
            for volume in api.volumes(filters=engine.filter_for_run(run_id))["Volumes"] or ():
                api.remove_volume(volume["Name"], force=True)
        super().discard_rehearsal(run_id)

    def kill_all(self, run_id: str) -> int:
        if RunFolder(run_id).backend is None:  # nothing starts before the folder is there
            return 0
        try:
            with engine.api() as api:
                for container in api.containers(all=True, filters=engine.filter_for_run(run_id)):
                    remove_container(container["Id"])
                if left := api.containers(all=True, filters=engine.filter_for_run(run_id)):
                    return len(left)
            self.discard_rehearsal(run_id)
            system_layer.remove_images(run_id)
        except SandboxError:
            return 1  # the engine can't say, which must not pass for "none left"
        return kill_bubblewraps(run_id)

    def remove_workspace(self, run_id: str) -> None:
        if RunFolder(run_id).backend:
            with engine.api() as api:
                if api.images(filters=engine.filter_for_run(run_id), quiet=True):
                    raise SandboxError("the engine still has the run's image")
        super().remove_workspace(run_id)

    @property
    def _image(self) -> engine.Image:
        return engine.image_named(self.options["image"])

    def _python(self) -> str:
        return self._image.python
