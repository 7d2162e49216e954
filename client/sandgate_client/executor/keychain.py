"""Where the executor finds its credential. It is never written to a file, or taken from the command line."""

import contextlib
import getpass
import os
import sys

import keyring
from keyring.errors import KeyringError

SERVICE = "sandgate-executor"
VARIABLE = "SANDGATE_EXECUTOR_CREDENTIAL"


def find(url: str) -> str:
    if given := os.environ.pop(VARIABLE, "").strip():
        return given
    with contextlib.suppress(KeyringError):
        if kept := keyring.get_password(SERVICE, url):
            return kept
    if sys.stdin.isatty():
        return getpass.getpass("Credential: ").strip()
    return sys.stdin.readline().strip()


def keep(url: str, credential: str) -> bool:
    """Store the credential. Return False if this machine has no keychain."""
    with contextlib.suppress(KeyringError):
        keyring.set_password(SERVICE, url, credential)
        return True
    return False


def forget(url: str, credential: str) -> None:
    with contextlib.suppress(KeyringError):
        if keyring.get_password(SERVICE, url) == credential:
            keyring.delete_password(SERVICE, url)
