"""A sealed value: a version byte, the key id with its length, a nonce, and AES-GCM ciphertext."""

import os

from cryptography.exceptions import InvalidTag

from apps.sealing import keys

VERSION = 1
NONCE_BYTES = 12
TAG_BYTES = 16


class BrokenSeal(Exception):
    pass


def seal(plain: bytes, *, key_id: str, place: str) -> bytes:
    """`place` names the table, row and field, so a value copied elsewhere won't open."""
    header, nonce = _header(key_id), os.urandom(NONCE_BYTES)
    return header + nonce + keys.load(key_id).cipher.encrypt(nonce, plain, header + place.encode())


def unseal(sealed: bytes, *, key_id: str, place: str) -> bytes:
    header = _header(key_id)
    if not sealed.startswith(header):
        raise BrokenSeal(place)
    start = len(header) + NONCE_BYTES
    try:
        return keys.load(key_id).cipher.decrypt(sealed[len(header) : start], sealed[start:], header + place.encode())
    except InvalidTag:
        raise BrokenSeal(place) from None


def overhead(key_id: str) -> int:
    """How much longer a sealed value is than its content."""
    return len(_header(key_id)) + NONCE_BYTES + TAG_BYTES


def _header(key_id: str) -> bytes:
    return bytes([VERSION, len(key_id)]) + key_id.encode()
