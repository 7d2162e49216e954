"""Docker and Podman: a container for each sandbox, over the run's folder on the worker."""

import contextlib
from collections.abc import Sequence

from apps.environments.shapes import Folder
from apps.worker.sandboxes.bubblewrap import kill_bubblewraps
from apps.worker.sandboxes.containers import engine, system_layer
from apps.worker.sandboxes.containers.container import Container, remove_container
from apps.worker.sandboxes.containers.pins import Pins
from apps.worker.sandboxes.folder_backend import FolderBackend, as_sandbox_error
from apps.worker.sandboxes.protocol import Sandbox, SandboxError, SandboxSpec
from apps.worker.sandboxes.run_folder import RunFolder

ATTEMPTS = 3


class DockerBackend(FolderBackend):
    _installer: Container | None = None

    def offer(self) -> str:
        with engine.asking() as api:
            api.ping()
        return f"{engine.facts()['Product']} {engine.facts()['ServerVersion']}"

    def create_workspace(self, run_id: str, mounted: Sequence[Folder]) -> None:
        super().create_workspace(run_id, mounted)
        RunFolder(run_id).system.mkdir(mode=0o700)

    def start(self, spec: SandboxSpec) -> Sandbox:
        image = self._image
        with as_sandbox_error():
            image_id = system_layer.image_with(spec.run_id, image.id)
            for _ in range(ATTEMPTS):
                with contextlib.ExitStack() as undo:
                    pins = undo.enter_context(contextlib.closing(Pins(spec)))
                    container = Container(spec, image, image_id, self.options.get("runtime", ""), pins)
                    if pins.were_untouched:
                        undo.pop_all()
                        self._installer = container if spec.is_system else self._installer
                        return container
                    container.close()
                    container.listener.close()
        raise SandboxError("a protected path, or a folder above one, kept changing while the container started")

    def system_mirrors(self) -> list[str]:
        return self._image.mirrors

    def keep_system(self, run_id: str) -> None:
        if not system_layer.is_saved(run_id):
            if not (self._installer and self._installer.is_alive):
                raise SandboxError("its container ended before the packages were saved")
            system_layer.save(run_id, self._installer.id)

    def discard_rehearsal(self, run_id: str) -> None:
        with engine.asking() as api:
            for volume in api.volumes(filters=engine.of_run(run_id))["Volumes"] or ():
                api.remove_volume(volume["Name"], force=True)
        super().discard_rehearsal(run_id)

    def kill_all(self, run_id: str) -> int:
        if RunFolder(run_id).backend is None:  # nothing starts before the folder is there
            return 0
        try:
            with engine.asking() as api:
                for container in api.containers(all=True, filters=engine.of_run(run_id)):
                    remove_container(container["Id"])
                if left := api.containers(all=True, filters=engine.of_run(run_id)):
                    return len(left)
            self.discard_rehearsal(run_id)
            system_layer.remove_images(run_id)
        except SandboxError:
            return 1
        return kill_bubblewraps(run_id)

    def remove_workspace(self, run_id: str) -> None:
        if RunFolder(run_id).backend:
            with engine.asking() as api:
                if api.images(filters=engine.of_run(run_id), quiet=True):
                    raise SandboxError("the engine still has the run's image")
        super().remove_workspace(run_id)

    @property
    def _image(self) -> engine.Image:
        return engine.image_named(self.options["image"])

    def _python(self) -> str:
        return self._image.python
