"""The keys that content is sealed under. Destroying a key erases all that was sealed under it.

Keys are files, never rows, because a deleted row stays in Postgres's write-ahead log.
"""

import contextlib
import fcntl
import hashlib
import hmac
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from apps.core.data_folder import create_durably, sync_folder
from apps.sealing import key_client
from apps.sealing.errors import KeyGone as KeyGone
from apps.sealing.errors import KeysUnavailable as KeysUnavailable

KEY_BYTES = 32
CACHE_SECONDS = 5
SIGNING_KEY = "signing"  # the id of the key that signs checkpoints and receipts. No worker gets it.
KEY_ID = re.compile(r"\w{1,64}", re.ASCII)


class Key:
    def __init__(self, secret: bytes) -> None:
        self.cipher = AESGCM(hmac.digest(secret, b"sandgate seal", "sha256"))
        self._digest_key = hmac.digest(secret, b"sandgate digest", "sha256")

    def digest(self, data: bytes) -> str:
        """Return a keyed hash, which can't confirm a guess at the data once the key is gone."""
        return hmac.new(self._digest_key, data, hashlib.sha256).hexdigest()


class _Cache:
    """The loaded keys. All are dropped every CACHE_SECONDS, since another process may have destroyed one."""

    def __init__(self) -> None:
        self._keys: dict[str, Key] = {}
        self._expires = 0.0

    def current(self) -> dict[str, Key]:
        if time.monotonic() > self._expires:
            self._keys = {}
            self._expires = time.monotonic() + CACHE_SECONDS
        return self._keys


_cache = _Cache()


def create(key_id: str, secret: bytes | None = None) -> None:
    create_durably(_path(key_id), secret or os.urandom(KEY_BYTES))


def load(key_id: str) -> Key:
    """Return the key, or raise KeyGone. A worker on another machine fetches it from the web process."""
    cached = _cache.current()
    if key := cached.get(key_id):
        return key
    is_on_another_machine = bool(settings.WEB_URL)
    secret = key_client.fetch(_checked_id(key_id)) if is_on_another_machine else read_stored(key_id)
    if secret is None:
        raise KeyGone(key_id)
    key = Key(secret)
    cached[key_id] = key
    return key


def read_stored(key_id: str) -> bytes | None:
    """Return the key's secret from its file, without the cache, or None if it is gone."""
    try:
        secret = _path(key_id).read_bytes()
    except FileNotFoundError:
        return None
    return secret if any(secret) else None  # zeros are a key between being overwritten and being unlinked


def all_stored() -> Iterator[tuple[str, bytes]]:
    for key_id in os.listdir(settings.DATA.keys):
        if KEY_ID.fullmatch(key_id) and (secret := read_stored(key_id)):
            yield key_id, secret


def destroy(key_id: str) -> None:
    path = _path(key_id)
    with _keys_lock(fcntl.LOCK_SH):  # many keys may be destroyed at once, but none during `blocking_destruction`
        with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
            file.write(bytes(KEY_BYTES))
            file.flush()
            os.fsync(file.fileno())
        path.unlink(missing_ok=True)
    sync_folder(path.parent)
    _cache.current().pop(key_id, None)


def blocking_destruction() -> contextlib.AbstractContextManager[None]:
    """Make `destroy` wait, in every process, until the block ends."""
    return _keys_lock(fcntl.LOCK_EX)


@contextlib.contextmanager
def _keys_lock(mode: int) -> Iterator[None]:
    with (settings.DATA.state / "keys.lock").open("a+") as lock:
        fcntl.flock(lock, mode)
        yield


def _path(key_id: str) -> Path:
    if settings.WEB_URL:
        raise ImproperlyConfigured("This needs the keys folder. Run it where `sandgate web` runs.")
    return settings.DATA.keys / _checked_id(key_id)


def _checked_id(key_id: str) -> str:
    if not KEY_ID.fullmatch(key_id):
        raise ValueError("not a key id")
    return key_id
