"""The worker's Docker or Podman engine, and what an image brings."""

import contextlib
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from apps.core.text import decode, shorten
from apps.worker.sandboxes.run_folder import worker_tag
from sandgate_sandbox.errors import SandboxError

RUN_LABEL = "sandgate.run"
WORKER_LABEL = "sandgate.worker"
USUAL_PATH = "/usr/local/bin:/usr/bin:/bin"
# It prints the path of the image's Python, whether that is recent enough, and where the image gets its packages.
PROBE = r"""
import glob, json, re, sys
texts = []
for pattern in ("/etc/apt/sources.list", "/etc/apt/sources.list.d/*", "/etc/apk/repositories"):
    for path in glob.glob(pattern):
        texts.append(open(path, errors="replace").read())
without_comments = re.sub("#.*", "", "\n".join(texts))
mirrors = re.findall(r"https?://[^\s/]+", without_comments)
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
def api() -> Iterator[Any]:
    """Yield the engine's client, and turn its errors into SandboxError."""
    from docker.errors import APIError, DockerException

    try:
        yield client()
    except APIError as error:
        raise SandboxError(f"the container engine refused: {shorten(str(error.explanation), 400)}") from error
    except (DockerException, OSError) as error:
        raise SandboxError(f"no container engine answers at {settings.DOCKER_HOST} (DOCKER_HOST)") from error


@functools.cache
def facts() -> dict[str, Any]:
    with api() as engine:
        is_podman = any("Podman" in each["Name"] for each in engine.version().get("Components", ()))
        return {**engine.info(), "Product": "Podman" if is_podman else "Docker"}


def labels(run_id: str) -> dict[str, str]:
    return {RUN_LABEL: run_id, WORKER_LABEL: worker_tag()}


def filter_for_run(run_id: str) -> dict[str, list[str]]:
    return {"label": [f"{name}={value}" for name, value in labels(run_id).items()]}


def image_named(name: str) -> Image:
    """Describe the image, pulling it first if the engine lacks it."""
    from docker.errors import NotFound

    with api() as engine:
        try:
            found = engine.inspect_image(name)
        except NotFound:
            engine.pull(name)
            found = engine.inspect_image(name)
    config = found.get("Config") or {}
    return _probe(found["Id"], tuple(config.get("Env") or ()))


@functools.cache
def _probe(image_id: str, variables: tuple[str, ...]) -> Image:
    """Run `PROBE` in a container of the image. Each of `variables` is NAME=VALUE."""
    environment = {"PATH": USUAL_PATH}
    for variable in variables:
        name, _, value = variable.partition("=")
        environment[name] = value
    output = ""
    cause = ""
    with api() as engine:
        limits = engine.create_host_config(
            network_mode="none", cap_drop=["ALL"], read_only=True, log_config={"type": "json-file"}
        )
        probe = engine.create_container(
            image_id, ["-Ic", PROBE], entrypoint="python3", user="65534", environment=environment, host_config=limits
        )
        try:
            with api():
                engine.start(probe)
                engine.wait(probe)
                output = decode(engine.logs(probe, stderr=False))
        except SandboxError as error:
            cause = f" ({error})"
        finally:
            engine.remove_container(probe, force=True, v=True)
    if output.startswith("["):
        python, is_recent, mirrors = json.loads(output)
        if is_recent:
            return Image(image_id, python, environment, mirrors)
    raise SandboxError(f"the image doesn't start python3, version 3.9 or later, from its PATH{cause}")
