"""The registries that Maven, Gradle, cargo, Go and npm use unless told otherwise, read from each one's own files.

Nothing is run. A JVM takes seconds to answer, and a listed toolchain may belong to another user than the worker's.
"""

import contextlib
import functools
import mmap
import re
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

URL = rb"https://[\w./-]+"
SUPER_POM = r"org/apache/maven/model/pom-[\d.]+\.xml"
# These classes have the addresses of mavenCentral(), google() and gradlePluginPortal() as constants.
GRADLE_CLASSES = r".*/(ArtifactRepositoryContainer|BaseRepositoryFactory)\.class"
GRADLE_JARS = ("lib/gradle-core-api-*.jar", "lib/plugins/gradle-dependency-management-*.jar")
NPM_DEFINITIONS = "node_modules/@npmcli/config/lib/definitions/definitions.js"


def of_maven(path: str) -> list[str]:
    jars = _files_of("mvn", path, "lib/maven-model-builder*.jar")
    return _find(jars, rb"<url>(" + URL + rb")</url>", SUPER_POM)


def of_gradle(path: str) -> list[str]:
    return _find(_files_of("gradle", path, *GRADLE_JARS), URL, GRADLE_CLASSES)


def of_npm(path: str) -> list[str]:
    return _find(_files_of("npm", path, NPM_DEFINITIONS), rb"Definition\('registry', \{\s*default: '(" + URL + rb")'")


def of_go(path: str) -> dict[str, str]:
    """Return GOPROXY and GOSUMDB. Go has had the file since 1.21."""
    settings = _find(_files_of("go", path, "go.env"), rb"(?m)^(?:GOPROXY|GOSUMDB)=.+")
    return dict(setting.split("=", 1) for setting in settings)


def of_cargo(path: str, rustup_home: str | None) -> list[str]:
    programs = _files_of("cargo", path, "bin/cargo")
    if programs and rustup_home:  # then that one is only rustup's proxy
        programs += sorted(Path(rustup_home).glob("toolchains/*/bin/cargo"), reverse=True)[:2]
    indexes = _find(programs, rb"sparse\+(https://index\.[\w.-]+/)")
    # The index names the host of its files only when it is asked. That host has the same domain.
    return [*indexes, *(index.replace("//index.", "//static.") for index in indexes)]


def home_of(program: str, path: str) -> Path | None:
    """Return the folder in which the program that is on this PATH was installed."""
    found = shutil.which(program, path=path)
    return Path(found).resolve().parent.parent if found else None


def _files_of(program: str, path: str, *patterns: str) -> list[Path]:
    home = home_of(program, path)
    return [file for pattern in patterns for file in home.glob(pattern)] if home else []


def _find(files: Iterable[Path], pattern: bytes, members: str = "") -> list[str]:
    """Return the matches in the files, or with `members` in those members of them."""
    found: list[str] = []
    for file in files:
        with contextlib.suppress(OSError, ValueError, zipfile.BadZipFile):
            if file.is_file():
                found += _matches(file, file.stat().st_ctime_ns, pattern, members)
    return list(dict.fromkeys(found))


@functools.lru_cache(maxsize=256)
def _matches(file: Path, changed_at: int, pattern: bytes, members: str) -> list[str]:
    if members:
        with zipfile.ZipFile(file) as jar:
            content = b"\n".join(jar.read(name) for name in jar.namelist() if re.fullmatch(members, name))
        return [match.decode() for match in re.findall(pattern, content)]
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        return [match.decode() for match in re.findall(pattern, mapped)]
