from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from apps.core.errors import SandgateError
from apps.launcher.base_command import PlainCommand
from apps.worker.sandboxes.microvm.build_command import build_guest


class Command(PlainCommand):
    help = "Builds the microVM's guest from Debian's packages. Run it on each worker, or share SANDGATE_GUEST_DIR."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--docker", action="store_true", help="include an engine, for the backend microvm-docker")
        parser.add_argument("--package", action="append", default=[], help="one more Debian package; may be repeated")
        parser.add_argument("--suite", default="bookworm", help="the release of Debian")
        parser.add_argument("--mirror", help="by default, the one that mmdebstrap chooses")

    def handle(self, *, docker: bool, package: list[str], suite: str, mirror: str | None, **_: Any) -> None:
        self.say("Building the guest. This takes a few minutes.")
        try:
            folder = build_guest(with_docker=docker, packages=package, suite=suite, mirror=mirror)
        except SandgateError as error:
            raise CommandError(error.message) from error
        self.say(f"It is in {folder}")
