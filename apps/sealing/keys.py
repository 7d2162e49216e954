"""Keys are files, never rows, because a deleted row stays in Postgres's write-ahead log."""

import hashlib
import hmac
import os
import re
import time
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.conf import settings

from apps.core.data_folder import create_durably, sync_folder

KEY_BYTES = 32
CACHE_SECONDS = 5


class KeyGone(Exception):
    pass


class KeysUnavailable(Exception):
    """The web process, which holds the keys, doesn't answer. Trying again later can work."""


class Key:
    def __init__(self, secret: bytes) -> None:
        self.cipher = AESGCM(hmac.digest(secret, b"sandgate seal", "sha256"))
        self._digest_key = hmac.digest(secret, b"sandgate digest", "sha256")

    def digest(self, data: bytes) -> str:
        """Keyed, so that once the key is gone it can't confirm a guess."""
        return hmac.new(self._digest_key, data, hashlib.sha256).hexdigest()


class _Cache:
    """Emptied whole, so that a key destroyed by another process is out of use within CACHE_SECONDS."""

    def __init__(self) -> None:
        self._keys: dict[str, Key] = {}
        self._expires = 0.0

    def current(self) -> dict[str, Key]:
        if time.monotonic() > self._expires:
            self._keys, self._expires = {}, time.monotonic() + CACHE_SECONDS
        return self._keys


_cache = _Cache()


def create(key_id: str) -> None:
    create_durably(_path(key_id), os.urandom(KEY_BYTES))


def load(key_id: str) -> Key:
    cached = _cache.current()
    if key := cached.get(key_id):
        return key
    try:
        secret = _path(key_id).read_bytes()
    except FileNotFoundError:
        raise KeyGone(key_id) from None
    if not any(secret):  # caught between being overwritten and being unlinked
        raise KeyGone(key_id)
    cached[key_id] = key = Key(secret)
    return key


def destroy(key_id: str) -> None:
    path = _path(key_id)
    try:
        with path.open("r+b") as file:
            file.write(bytes(KEY_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except FileNotFoundError:
        pass
    path.unlink(missing_ok=True)
    sync_folder(path.parent)
    _cache.current().pop(key_id, None)


def _path(key_id: str) -> Path:
    if not re.fullmatch(r"\w+", key_id):
        raise ValueError("not a key id")
    return settings.DATA.keys / key_id
