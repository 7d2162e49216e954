"""The worker's Docker or Podman engine, and what an image brings."""

import contextlib
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from apps.core.text import decode, shorten
from apps.worker.sandboxes.protocol import SandboxError
from apps.worker.sandboxes.run_folder import worker_tag

RUN_LABEL, WORKER_LABEL = "sandgate.run", "sandgate.worker"
USUAL_PATH = "/usr/local/bin:/usr/bin:/bin"
PROBE = r"""
import glob, json, re, sys
texts = [open(path, errors="replace").read() for pattern in
         ("/etc/apt/sources.list", "/etc/apt/sources.list.d/*", "/etc/apk/repositories") for path in glob.glob(pattern)]
mirrors = re.findall(r"https?://[^\s/]+", re.sub("#.*", "", "\n".join(texts)))
print(json.dumps([sys.executable, sys.version_info >= (3, 9), sorted(set(mirrors))]))
"""


@dataclass(frozen=True)
class Image:
    id: str
    python: str
    variables: dict[str, str]
    mirrors: list[str]


@functools.cache
def client() -> Any:
    import docker  # only a worker that has an engine pays for loading it

    return docker.APIClient(settings.DOCKER_HOST, version="auto", timeout=60, max_pool_size=64)


@contextlib.contextmanager
def asking() -> Iterator[Any]:
    from docker.errors import APIError, DockerException

    try:
        yield client()
    except APIError as error:
        raise SandboxError(f"the container engine refused: {shorten(str(error.explanation), 400)}") from error
    except (DockerException, OSError) as error:
        raise SandboxError(f"no container engine answers at {settings.DOCKER_HOST} (DOCKER_HOST)") from error


@functools.cache
def facts() -> dict[str, Any]:
    with asking() as engine:
        is_podman = any("Podman" in each["Name"] for each in engine.version().get("Components", ()))
        return {**engine.info(), "Product": "Podman" if is_podman else "Docker"}


def labels(run_id: str) -> dict[str, str]:
    return {RUN_LABEL: run_id, WORKER_LABEL: worker_tag()}


def of_run(run_id: str) -> dict[str, list[str]]:
    return {"label": [f"{name}={value}" for name, value in labels(run_id).items()]}


def image_named(name: str) -> Image:
    from docker.errors import NotFound

    with asking() as engine:
        try:
            found = engine.inspect_image(name)
        except NotFound:
            engine.pull(name)
            found = engine.inspect_image(name)
    return _probe(found["Id"], tuple((found.get("Config") or {}).get("Env") or ()))


@functools.cache
def _probe(image_id: str, variables: tuple[str, ...]) -> Image:
    output = cause = ""
    environment = dict([("PATH", USUAL_PATH), *(each.partition("=")[::2] for each in variables)])
    with asking() as engine:
        limits = engine.create_host_config(
            network_mode="none", cap_drop=["ALL"], read_only=True, log_config={"type": "json-file"}
        )
        probe = engine.create_container(
            image_id, ["-Ic", PROBE], entrypoint="python3", user="65534", environment=environment, host_config=limits
        )
        try:
            with asking():
                engine.start(probe)
                engine.wait(probe)
                output = decode(engine.logs(probe, stderr=False))
        except SandboxError as error:
            cause = f" ({error})"
        finally:
            engine.remove_container(probe, force=True, v=True)
    python, is_recent, mirrors = json.loads(output) if output.startswith("[") else ("", False, [])
    if not is_recent:
        raise SandboxError(f"the image doesn't start python3, version 3.9 or later, from its PATH{cause}")
    return Image(image_id, python, environment, mirrors)
