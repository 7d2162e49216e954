from typing import Any

from apps.launcher.base_command import PlainCommand, require_keys_folder
from apps.sealing.worker_token import worker_token


class Command(PlainCommand):
    help = "Prints the token with which workers on other machines fetch keys."

    def handle(self, **_: Any) -> None:
        require_keys_folder()
        self.stdout.write(worker_token())
