"""Runs one Sandgate run's commands on this machine. It dials out, so no port is opened."""

import argparse
import ipaddress
import re
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

from sandgate_client.executor import keychain
from sandgate_client.executor.connection import EndedByServer, ServerConnection
from sandgate_client.executor.environment import LocalEnvironment, default_state
from sandgate_sandbox.errors import SandboxError

EPILOG = f"The credential comes from {keychain.VARIABLE}, the system's keychain or standard input, in that order."


def main() -> None:
    parser = _make_parser()
    arguments = parser.parse_args()
    url = arguments.url
    address = re.fullmatch(r"wss?://[^/\s]+/(?:\S+/)?executor/(?P<run_id>run_\w+)/", url)
    if not address:
        parser.error("the address should look like wss://HOST/executor/run_ID/")
    if url.startswith("ws:") and not _is_local(url) and not arguments.allow_plain_http:
        parser.error("without TLS, anyone on the way could run commands here; use wss://, or --allow-plain-http")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it raises KeyboardInterrupt too
    try:
        environment = LocalEnvironment(arguments.state, address["run_id"], arguments.folder, _chosen_sandbox(arguments))
        credential = keychain.find(url)
        if not re.fullmatch(r"[!-~]+", credential):
            parser.error(f"there is no credential. {EPILOG}")
        ServerConnection(url, credential, environment, _tell).run()
    except KeyboardInterrupt:
        _tell("Stopped, with all its commands.")
    except EndedByServer as ending:
        _tell(str(ending))
        sys.exit(ending.exit_code)
    except (SandboxError, OSError) as error:
        sys.exit(f"sandgate-executor can't go on: {error}.")


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sandgate-executor", description=__doc__, epilog=EPILOG)
    parser.add_argument("url", help="the environment's remote_url, which the run's page also shows")
    parser.add_argument("--folder", type=Path, help="work in this project folder, and in no other")
    parser.add_argument("--state", type=Path, default=default_state(), help="where the run's own files are kept")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--sandbox", choices=["bubblewrap", "codex"], help="by default bubblewrap on Linux, else codex")
    how.add_argument("--unconfined", action="store_true", help="run commands as you, with no sandbox. Needs waivers")
    parser.add_argument("--allow-plain-http", action="store_true", help="connect to another machine without TLS")
    return parser


def _chosen_sandbox(arguments: argparse.Namespace) -> str:
    if arguments.unconfined:
        return "none"
    if arguments.sandbox:
        return arguments.sandbox
    return "bubblewrap" if sys.platform == "linux" else "codex"


def _is_local(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
