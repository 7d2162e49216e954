"""The secret that the web process shares with workers on other machines."""

import contextlib
import functools
import secrets
from pathlib import Path

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from apps.core.data_folder import create_durably

# Whoever overhears one request can test guesses at the token offline.
MIN_LENGTH = 32


@functools.cache
def worker_token() -> str:
    token = settings.WORKER_TOKEN or _from_file()
    if len(token) < MIN_LENGTH:
        raise ImproperlyConfigured(
            f"The worker token needs at least {MIN_LENGTH} characters. Make one with `openssl rand -hex 32`."
        )
    return token


def _from_file() -> str:
    path = Path(settings.WORKER_TOKEN_FILE or settings.DATA.state / "worker-token")
    try:
        if not settings.WEB_URL and not path.exists():
            with contextlib.suppress(FileExistsError):
                create_durably(path, secrets.token_hex(32).encode())
        return path.read_text().strip()
    except (OSError, UnicodeError) as error:
        raise ImproperlyConfigured(f"The worker token's file {path} can't be used: {error}") from error
