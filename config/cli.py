"""The `sandgate` command."""

import os
import sys

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
    try:
        import config.settings  # noqa: F401  (Django would hide this error behind "Unknown command")

        execute_from_command_line(sys.argv)
    except ImproperlyConfigured as error:
        sys.exit(f"sandgate: {error}")
