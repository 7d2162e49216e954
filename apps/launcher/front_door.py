"""What `up` and `web` both do around the web process: hold its folder and port, and say how to sign in."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.core.management import CommandError

from apps.accounts.access import people
from apps.accounts.links import issue_link
from apps.launcher.base_command import require_keys_folder
from apps.sealing.worker_token import worker_token

ANY_ADDRESS = ("0.0.0.0", "::")


@contextlib.contextmanager
def serving_folder() -> Iterator[int]:
    require_keys_folder()
    worker_token()  # a bad one is named now, and not at a worker's first request
    with settings.DATA.holding("up") as lock:
        if lock is None:
            raise CommandError(f"Sandgate is already running from {settings.DATA.root}.")
        yield lock


def listen(host: str, port: int) -> socket.socket:
    """Requests wait in this socket's queue while the web server starts or restarts."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise CommandError(f"Can't listen on {host}:{port}: {error}. Try --port.") from error
    host, port = reachable(host), listener.getsockname()[1]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    settings.DATA.record_served_url(url)
    if not os.environ.get("SANDGATE_PUBLIC_URL"):
        settings.PUBLIC_URL = url
    return listener


def reachable(host: str) -> str:
    return "localhost" if host in ANY_ADDRESS else host


def sign_in_advice() -> str:
    if people().exists():
        return "Forgot a password? `sandgate login_link NAME` prints a one-time sign-in link."
    return f"Sign in with this one-time link: {issue_link(user=None, issuer=None)}"


def web_command(listener: socket.socket) -> list[str]:
    return [sys.executable, "-P", "-m", "apps.launcher.web", str(listener.fileno())]


def process_environment() -> dict[str, str]:
    code = str(Path(__file__).resolve().parents[2])
    return {
        **os.environ,
        "SANDGATE_DATA_DIR": str(settings.DATA.root),
        "TMPDIR": str(settings.DATA.temporary),
        "PYTHONPATH": os.pathsep.join(filter(None, [code, os.environ.get("PYTHONPATH")])),
    }
