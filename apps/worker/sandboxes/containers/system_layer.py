"""What system packages added to an image. It is a tar in the run's folder, so snapshots and erasure cover it."""

import contextlib
import tarfile
import tempfile
from pathlib import PurePosixPath

from django.conf import settings

from apps.core.disk import Allowance
from apps.worker.sandboxes.containers import engine
from apps.worker.sandboxes.protocol import SandboxError
from apps.worker.sandboxes.run_folder import RunFolder
from sandgate_sandbox.places import CODE, HOME, WORKSPACE

LAYER = "packages.tar"
MOUNTED = (CODE, HOME, WORKSPACE, "/tmp", "/dev", "/proc", "/sys")
DELETED = 2


def is_saved(run_id: str) -> bool:
    return (RunFolder(run_id).system / LAYER).exists()


def save(run_id: str, container_id: str) -> None:
    draft = RunFolder(run_id).system / "draft"
    with engine.asking() as api, tempfile.TemporaryFile(dir=settings.DATA.temporary) as whole:
        changed = {PurePosixPath(each["Path"]) for each in api.diff(container_id) or () if each["Kind"] != DELETED}
        changed = {path for path in changed if not any(map(path.is_relative_to, MOUNTED))}
        allowance = Allowance()
        whole.writelines(allowance.checked(api.export(container_id)))
        whole.seek(0)
        with tarfile.open(fileobj=whole, mode="r|") as source, tarfile.open(draft, "w") as layer:
            for member in source:
                if PurePosixPath("/", member.name) in changed:
                    allowance.spend(member.size)
                    layer.addfile(member, source.extractfile(member) if member.isfile() else None)
    draft.replace(draft.with_name(LAYER))


def image_with(run_id: str, base_id: str) -> str:
    """It lasts only until the run's sandboxes are ended, and is then made again."""
    if not is_saved(run_id):
        return base_id
    with engine.asking() as api:
        if made := api.images(filters=engine.of_run(run_id), quiet=True):
            return made[0]
        draft = api.create_container(base_id, ["true"], labels=engine.labels(run_id), use_config_proxy=False)
        try:
            with (RunFolder(run_id).system / LAYER).open("rb") as layer:
                api.put_archive(draft, "/", layer)
            return api.commit(draft, conf={"Labels": engine.labels(run_id)})["Id"]
        finally:
            api.remove_container(draft, force=True, v=True)


def remove_images(run_id: str) -> None:
    with engine.asking() as api:
        for image_id in api.images(filters=engine.of_run(run_id), quiet=True):
            with contextlib.suppress(SandboxError), engine.asking():
                api.remove_image(image_id, force=True, noprune=True)
