"""The mirrors that this machine's own package tools are configured for, without their logins."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from apps.core.addresses import is_web_address
from apps.egress import default_registries
from sandgate_sandbox.java_files import OWN_HOSTS
from sandgate_sandbox.places import MAVEN_SETTINGS, PROXY_ADDRESS, SYSTEM_PATH

CARGO_SETTINGS = "/.cargo/config.toml"  # cargo looks for one in each folder above a project
PRINT_PIP_SETTINGS = """
import json
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("install").parse_args([])
print(json.dumps([options.index_url, options.extra_index_urls, PyPI.simple_url, PyPI.file_storage_domain]))
"""
# With these, a tool that is asked for a setting neither uses the network nor keeps a log.
QUIET = {
    "NPM_CONFIG_LOGS_MAX": "0",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    "COREPACK_ENABLE_NETWORK": "0",
    "GOTOOLCHAIN": "local",
}


@dataclass(frozen=True)
class ToolSettings:
    """What points a sandbox's tool at the registries that the server's own uses."""

    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    urls: list[str] = field(default_factory=list)  # the registries that no variable names
    file_hosts: dict[str, str] = field(default_factory=dict)  # by index, if it keeps its files on another host


def search_path() -> str:
    return f"{SYSTEM_PATH}:{os.environ.get('PATH', '')}:/usr/local/go/bin"


def of_python() -> ToolSettings:
    """uv reads none of pip's settings, so it gets pip's indexes unless it has its own."""
    uv_index, uv_extra = _uv_indexes()
    settings = _pip_settings()
    if settings is None:
        return ToolSettings(_variables(UV_DEFAULT_INDEX=uv_index, UV_INDEX=uv_extra))
    index, extra, default_index, default_file_host = settings
    if not uv_index and not uv_extra:
        # Naming the default one would override the index that a project's own settings give uv.
        uv_index = [] if index.rstrip("/") == default_index.rstrip("/") else [index]
        uv_extra = extra
    variables = _variables(
        PIP_INDEX_URL=[index], PIP_EXTRA_INDEX_URL=extra, UV_DEFAULT_INDEX=uv_index, UV_INDEX=uv_extra
    )
    urls = [default_index] if uv_extra and not uv_index else []
    return ToolSettings(variables, urls=urls, file_hosts={default_index: f"https://{default_file_host}"})


def of_npm() -> ToolSettings:
    """pnpm reads npm's settings."""
    registry = _output_of("npm", "config", "get", "registry") or _output_of("pnpm", "config", "get", "registry")
    return ToolSettings(_variables(NPM_CONFIG_REGISTRY=[registry]))


def of_go() -> ToolSettings:
    names = ("GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE")
    output = _output_of("go", "env", "-json", *names)
    settings = json.loads(output) if output.startswith("{") else os.environ
    return ToolSettings({name: _without_login(settings[name]) for name in names if settings.get(name)})


def of_cargo() -> ToolSettings:
    home = Path(os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo"))
    settings = _toml(home / "config") or _toml(home / "config.toml")
    sources = settings.get("source", {})
    registries = settings.get("registries", {})
    lines = []
    urls = []
    for name, registry in registries.items():
        if index := _cargo_index(registry.get("index")):
            lines += [f"[registries.{json.dumps(name)}]", f"index = {json.dumps(index)}"]
            urls.append(index)
    name = "crates-io"
    for _ in sources:  # a replacement can itself be replaced
        name = sources.get(name, {}).get("replace-with", name)
    mirror = _cargo_index(sources.get(name, {}).get("registry") or registries.get(name, {}).get("index"))
    if mirror and name != "crates-io":
        lines += ["[source.crates-io]", f"replace-with = {json.dumps(name)}"]
        if name in sources:
            lines += [f"[source.{json.dumps(name)}]", f"registry = {json.dumps(mirror)}"]
        urls.append(mirror)
    files = {CARGO_SETTINGS: "".join(f"{line}\n" for line in lines).encode()} if lines else {}
    return ToolSettings(files=files, urls=[url.removeprefix("sparse+") for url in urls])


def of_maven() -> ToolSettings:
    """Write settings with the proxy, and with the mirrors of the user's settings and then of the installation's."""
    paths = [Path(os.path.expanduser("~/.m2/settings.xml"))]
    if home := default_registries.home_of("mvn", search_path()):
        paths.append(home / "conf/settings.xml")
    settings = ElementTree.Element("settings")
    proxies = ElementTree.SubElement(settings, "proxies")
    host, port = PROXY_ADDRESS
    for scheme in ("https", "http"):
        _add(proxies, "proxy", id=scheme, protocol=scheme, host=host, port=str(port), nonProxyHosts=OWN_HOSTS)
    mirrors = ElementTree.SubElement(settings, "mirrors")
    urls = []
    for mirror in [mirror for path in paths for mirror in _maven_mirrors(path)]:
        _add(mirrors, "mirror", **mirror)
        if mirror.get("blocked") != "true":
            urls.append(mirror["url"])
    return ToolSettings(files={MAVEN_SETTINGS: ElementTree.tostring(settings)}, urls=urls)


def _maven_mirrors(path: Path) -> list[dict[str, str]]:
    mirrors = []
    with contextlib.suppress(OSError, ElementTree.ParseError):
        for element in ElementTree.parse(path).iterfind("{*}mirrors/{*}mirror"):
            mirror = {name: element.findtext("{*}" + name, "").strip() for name in ("id", "mirrorOf", "url", "blocked")}
            url = re.sub(r"\$\{env\.(\w+)\}", lambda match: os.environ.get(match[1], ""), mirror["url"])
            mirror["url"] = _without_login(url)
            if is_web_address(mirror["url"]):
                mirrors.append({name: value for name, value in mirror.items() if value})
    return mirrors


def _add(parent: ElementTree.Element, tag: str, /, **fields: str) -> None:
    element = ElementTree.SubElement(parent, tag)
    for name, value in fields.items():
        ElementTree.SubElement(element, name).text = value


def _cargo_index(url: object) -> str:
    return _without_login(url) if isinstance(url, str) and is_web_address(url.removeprefix("sparse+")) else ""


def _pip_settings() -> list[Any] | None:
    """Ask the pip that a sandbox would run, or else our own."""
    for python in ("python3", sys.executable):
        if output := _output_of(python, "-c", PRINT_PIP_SETTINGS):
            return json.loads(output.splitlines()[-1])
    return None


def _uv_indexes() -> tuple[list[str], list[str]]:
    """Return uv's default index, if one is set, and its others."""
    default = [os.environ.get("UV_DEFAULT_INDEX"), os.environ.get("UV_INDEX_URL")]
    others = f"{os.environ.get('UV_INDEX', '')} {os.environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    user_folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    for folder in (user_folder, "/etc"):
        settings = _toml(Path(folder, "uv/uv.toml"))
        for index in settings.get("index", []):
            if index.get("default"):
                default.append(index.get("url"))
            elif not index.get("explicit"):
                others.append(index.get("url", ""))
        default.append(settings.get("index-url"))
        others += settings.get("extra-index-url", [])
    without_names = [re.sub(r"^[\w.-]+=", "", url) for url in others]
    return [re.sub(r"^[\w.-]+=", "", url) for url in default if url][:1], without_names


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text())
    except (OSError, ValueError):
        return {}


def _variables(**urls_by_name: list[str]) -> dict[str, str]:
    variables = {}
    for name, urls in urls_by_name.items():
        if web_urls := [_without_login(url) for url in urls if is_web_address(url)]:
            variables[name] = " ".join(web_urls)
    return variables


def _without_login(urls: str) -> str:
    """Remove each user name and password, which are the server's own and must stay outside the sandbox."""
    return re.sub(r"://[^/]*@", "://", urls)


def _output_of(name: str, *arguments: str) -> str:
    """Return what the program prints, or "" if it is missing or fails."""
    program = shutil.which(name, path=search_path())
    if not program:
        return ""
    try:
        done = subprocess.run(
            [program, *arguments],
            capture_output=True,
            text=True,
            cwd="/",
            env=os.environ | QUIET,
            timeout=30,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()
