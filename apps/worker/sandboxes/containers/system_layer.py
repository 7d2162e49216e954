"""What system packages added to an image. It is a tar in the run's folder, so snapshots and erasure cover it."""

import contextlib
import tarfile
import tempfile
from pathlib import PurePosixPath
from typing import Any

from django.conf import settings

from apps.core.disk import WriteBudget
from apps.worker.sandboxes.containers import engine
from apps.worker.sandboxes.run_folder import RunFolder
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.places import CODE, HOME, WORKSPACE

LAYER = "packages.tar"
MOUNTED = (CODE, HOME, WORKSPACE, "/tmp", "/dev", "/proc", "/sys")
DELETED = 2  # a kind of change, as the engine reports it


def is_saved(run_id: str) -> bool:
    return (RunFolder(run_id).system / LAYER).exists()


def save(run_id: str, container_id: str) -> None:
    """Keep those files of the container that differ from its image."""
    draft = RunFolder(run_id).system / "draft"
    with engine.api() as api, tempfile.TemporaryFile(dir=settings.DATA.temporary) as whole:
        changed = _changed_paths(api.diff(container_id) or [])
        allowance = WriteBudget()
        whole.writelines(allowance.checked(api.export(container_id)))
        whole.seek(0)
        with tarfile.open(fileobj=whole, mode="r|") as source, tarfile.open(draft, "w") as layer:
            for member in source:
                if PurePosixPath("/", member.name) in changed:
                    allowance.spend(member.size)
                    layer.addfile(member, source.extractfile(member) if member.isfile() else None)
    draft.replace(draft.with_name(LAYER))


def _changed_paths(changes: list[dict[str, Any]]) -> set[PurePosixPath]:
    paths = set()
    for change in changes:
        path = PurePosixPath(change["Path"])
        is_mounted = any(path.is_relative_to(folder) for folder in MOUNTED)
        if change["Kind"] != DELETED and not is_mounted:
            paths.add(path)
    return paths


def image_with_packages(run_id: str, base_id: str) -> str:
    """Return the id of an image with the run's packages. It goes with the run's sandboxes, and is then made again."""
    if not is_saved(run_id):
        return base_id
    with engine.api() as api:
        if made := api.images(filters=engine.filter_for_run(run_id), quiet=True):
            return made[0]
        draft = api.create_container(base_id, ["true"], labels=engine.labels(run_id), use_config_proxy=False)
        try:
            with (RunFolder(run_id).system / LAYER).open("rb") as layer:
                api.put_archive(draft, "/", layer)
            return api.commit(draft, conf={"Labels": engine.labels(run_id)})["Id"]
        finally:
            api.remove_container(draft, force=True, v=True)


def remove_images(run_id: str) -> None:
    with engine.api() as api:
        for image_id in api.images(filters=engine.filter_for_run(run_id), quiet=True):
            with contextlib.suppress(SandboxError), engine.api():
                api.remove_image(image_id, force=True, noprune=True)
