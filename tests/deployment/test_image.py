"""What the Docker image installs, beyond what a checkout does."""

import re
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
CODEX_EXTRA = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["codex"]


def locked(name):
    return (CHECKOUT / "requirements" / name).read_text().splitlines()


def test_the_image_installs_the_codex_that_the_extra_pins():
    names = re.findall(r"--requirement /tmp/(\S+)", (CHECKOUT / "Dockerfile").read_text())
    installed = {line for name in names for line in locked(name)}
    assert set(CODEX_EXTRA) <= installed


def test_a_checkout_runs_without_downloading_codex():
    assert set(CODEX_EXTRA).isdisjoint(locked("run.lock"))
