"""What `sandgate build_guest` calls: it builds the microVM's guest, and words a failure for the admin."""

from pathlib import Path

from apps.core.errors import ServerError
from apps.worker.sandboxes.microvm import guest_image
from sandgate_sandbox.errors import SandboxError


def build_guest(*, with_docker: bool, packages: list[str], suite: str, mirror: str | None) -> Path:
    try:
        return guest_image.build(with_docker=with_docker, packages=packages, suite=suite, mirror=mirror)
    except (SandboxError, OSError) as error:
        raise ServerError(f"The guest was not built: {error}.") from error
