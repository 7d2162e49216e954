"""The steps that `up` and `web` share to start the web process: lock its folder, open its port, say how to sign in."""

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
from apps.core.host_names import authority
from apps.launcher.base_command import require_keys_folder
from apps.sealing.worker_token import worker_token

ANY_ADDRESS = ("0.0.0.0", "::")


@contextlib.contextmanager
def lock_data_folder() -> Iterator[int]:
    require_keys_folder()
    worker_token()  # this reports a bad token now, and not at a worker's first request
    with settings.DATA.lock_for("up") as lock:
        if lock is None:
            raise CommandError(f"Sandgate is already running from {settings.DATA.root}.")
        yield lock


def listen(host: str, port: int) -> socket.socket:
    """Open the web server's socket and record its URL. Requests wait in its queue while the server (re)starts."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise CommandError(f"Can't listen on {host}:{port}: {error}. Try --port.") from error
    url = f"http://{authority(reachable_host(host), listener.getsockname()[1])}"
    settings.DATA.record_served_url(url)
    if not os.environ.get("SANDGATE_PUBLIC_URL"):
        settings.PUBLIC_URL = url
    return listener


def reachable_host(host: str) -> str:
    return "localhost" if host in ANY_ADDRESS else host


def sign_in_advice() -> str:
    if people().exists():
        return "Forgot a password? `sandgate login_link NAME` prints a one-time sign-in link."
    return f"Sign in with this one-time link: {issue_link(user=None, issuer=None)}"


def web_command(listener: socket.socket) -> list[str]:
    return [sys.executable, "-P", "-m", "apps.launcher.web_process", str(listener.fileno())]


def process_environment() -> dict[str, str]:
    python_path = str(Path(__file__).resolve().parents[2])
    if inherited := os.environ.get("PYTHONPATH"):
        python_path += os.pathsep + inherited
    return {
        **os.environ,
        "SANDGATE_DATA_DIR": str(settings.DATA.root),
        "TMPDIR": str(settings.DATA.temporary),
        "PYTHONPATH": python_path,
    }
