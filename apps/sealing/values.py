"""A sealed value: a version byte, the key id with its length, a nonce, and AES-GCM ciphertext."""

import os

from cryptography.exceptions import InvalidTag

from apps.sealing import keys

VERSION = 1
NONCE_BYTES = 12
TAG_BYTES = 16


class BrokenSeal(Exception):
    """A sealed value was changed, or moved from its place."""


def seal(plain: bytes, *, key_id: str, place: str) -> bytes:
    """Encrypt a value. `place` names the table, row and field, so that a value copied elsewhere won't open."""
    header = _header(key_id)
    nonce = os.urandom(NONCE_BYTES)
    ciphertext = keys.load(key_id).cipher.encrypt(nonce, plain, header + place.encode())
    return header + nonce + ciphertext


def unseal(sealed: bytes, *, key_id: str, place: str) -> bytes:
    header = _header(key_id)
    if not sealed.startswith(header):
        raise BrokenSeal(place)
    nonce_end = len(header) + NONCE_BYTES
    nonce = sealed[len(header) : nonce_end]
    ciphertext = sealed[nonce_end:]
    try:
        return keys.load(key_id).cipher.decrypt(nonce, ciphertext, header + place.encode())
    except InvalidTag:
        raise BrokenSeal(place) from None


def overhead(key_id: str) -> int:
    """Return how much longer a sealed value is than its content."""
    return len(_header(key_id)) + NONCE_BYTES + TAG_BYTES


def _header(key_id: str) -> bytes:
    return bytes([VERSION, len(key_id)]) + key_id.encode()
