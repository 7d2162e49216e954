"""A bubblewrap before 0.11 makes sandboxes but no rehearsals. Set-up replaces it, or `doctor` says what is lost."""

import shutil

import pytest

from apps.core import programs
from scripts import system_packages
from tests.support.installation import Installation, scratch_folder


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def older():
    """Put the real program behind a script that hides and refuses the options for overlays."""
    real = programs.bubblewrap_with_overlays()
    script = f"""case "$*" in
        --help) {real} --help | grep -v overlay ;;
        *--overlay-src*) echo 'bwrap: Unknown option --overlay-src' >&2; exit 1 ;;
        *) exec {real} "$@" ;;
    esac"""
    yield program(scratch_folder() / "bwrap", script)
    programs.forget_versions()


def test_doctor_says_what_is_lost_and_the_fix(older):
    report = Installation(environment={"SANDGATE_BWRAP": str(older)}).cli("doctor")
    assert "a real sandbox ran a command" in report
    assert "note  rehearsal: this bubblewrap has no overlays, so reviewers will decide without" in report
    assert "Fix: Install bubblewrap 0.11" in report


@pytest.mark.parametrize("source", ["system", "conda", None])
def test_set_up_gets_a_newer_one_and_asks_the_system_only_once(older, monkeypatch, tmp_path, source):
    """Stand-ins take the place of the package managers, which would change this machine."""
    real = programs.bubblewrap_with_overlays()
    asked = []

    def installer(name):
        def install(packages):
            asked.append(name)
            if name == source:
                shutil.copy(real, older)

        return install

    monkeypatch.setattr(programs, "tools_prefix", lambda: tmp_path)
    (tmp_path / "bin").symlink_to(older.parent)
    monkeypatch.setattr(system_packages, "install_from_system", installer("system"))
    monkeypatch.setattr(system_packages, "install_from_conda", installer("conda"))
    for _ in range(2):
        system_packages.install_missing(for_tests=False, python=tmp_path / "bin" / "python")
    assert asked == {"system": ["system"], "conda": ["system", "conda"], None: ["system", "conda", "conda"]}[source]
    assert bool(programs.bubblewrap_with_overlays()) == bool(source)
