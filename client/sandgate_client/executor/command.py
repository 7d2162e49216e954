"""Runs one Sandgate run's commands on this machine. It dials out, so no port is opened."""

import argparse
import ipaddress
import re
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

from sandgate_client.executor import keychain
from sandgate_client.executor.dialer import Dialer, Ended
from sandgate_client.executor.site import Site, default_state
from sandgate_sandbox.errors import SandboxError

EPILOG = f"The credential comes from {keychain.VARIABLE}, the system's keychain or standard input, in that order."


def main() -> None:
    parser = argparse.ArgumentParser(prog="sandgate-executor", description=__doc__, epilog=EPILOG)
    parser.add_argument("url", help="the environment's remote_url, which the run's page also shows")
    parser.add_argument("--folder", type=Path, help="work in this project folder, and in no other")
    parser.add_argument("--state", type=Path, default=default_state(), help="where the run's own files are kept")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--sandbox", choices=["bubblewrap", "codex"], help="by default bubblewrap on Linux, else codex")
    how.add_argument("--unconfined", action="store_true", help="run commands as you, with no sandbox. Needs waivers")
    parser.add_argument("--allow-plain-http", action="store_true", help="connect to another machine without TLS")
    arguments = parser.parse_args()
    if not (address := re.fullmatch(r"wss?://[^/\s]+/(?:\S+/)?executor/(run_\w+)/", arguments.url)):
        parser.error("the address should look like wss://HOST/executor/run_ID/")
    if arguments.url.startswith("ws:") and not (_is_local(arguments.url) or arguments.allow_plain_http):
        parser.error("without TLS, anyone on the way could run commands here; use wss://, or --allow-plain-http")
    usual = "bubblewrap" if sys.platform == "linux" else "codex"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sandbox = "none" if arguments.unconfined else arguments.sandbox or usual
        site = Site(arguments.state, address[1], arguments.folder, sandbox)
        if not re.fullmatch(r"[!-~]+", credential := keychain.find(arguments.url)):
            parser.error(f"there is no credential. {EPILOG}")
        Dialer(arguments.url, credential, site, _tell).run()
    except KeyboardInterrupt:
        _tell("Stopped, with all its commands.")
    except Ended as ending:
        _tell(str(ending))
        sys.exit(ending.exit_code)
    except (SandboxError, OSError) as error:
        sys.exit(f"sandgate-executor can't go on: {error}.")


def _is_local(url: str) -> bool:
    try:
        return (host := urlsplit(url).hostname) == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
