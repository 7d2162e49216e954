"""The executor runs the server's own sandbox package, so that is built into this distribution too."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "sandgate_sandbox"


class SandboxPackage(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # a checkout has it on the path already
            return
        source = Path(self.root) / PACKAGE  # as in an sdist
        if not source.exists():
            source = Path(self.root).parent / PACKAGE  # as in a checkout
        for file in (*source.rglob("*.py"), *source.rglob("*.cjs")):
            build_data["force_include"][str(file)] = file.relative_to(source.parent).as_posix()
