"""How a key crosses the network, which may have no TLS.

A worker sends a key's id, a fresh X25519 public key as its nonce, and an HMAC of both under the worker token. The
reply is encrypted under the token and that exchange together. So it can't be forged or replayed, and recorded traffic
doesn't give back an erased key to someone who learns the token later.
"""

import hmac

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

PATH = "/internal/keys/"
HEADER = "sandgate-proof"
PUBLIC_BYTES = 32
GONE = bytes(32)  # as long as a key, so that the reply's size says nothing
ONLY_NONCE = bytes(12)  # each cipher key encrypts once


class BadExchange(Exception):
    pass


class Question:
    """The worker's side of one exchange."""

    def __init__(self, token: str, key_id: str) -> None:
        self._token = token
        self._key_id = key_id
        self._private = X25519PrivateKey.generate()
        self._nonce = self._private.public_key().public_bytes_raw()
        self.proof = (self._nonce + _signature(token, key_id, self._nonce)).hex()

    def open(self, reply: bytes) -> bytes | None:
        """Decrypt the reply, and return the key's secret, or None if the key is gone."""
        try:
            shared = self._private.exchange(X25519PublicKey.from_public_bytes(reply[:PUBLIC_BYTES]))
            cipher = _cipher(self._token, self._key_id, self._nonce, shared)
            secret = cipher.decrypt(ONLY_NONCE, reply[PUBLIC_BYTES:], None)
        except (ValueError, InvalidTag):
            raise BadExchange from None
        return None if secret == GONE else secret


class Answer:
    """The web process's side of one exchange. Making one raises BadExchange unless the proof shows the token."""

    def __init__(self, token: str, key_id: str, proof: str) -> None:
        private = X25519PrivateKey.generate()
        try:
            given = bytes.fromhex(proof)
            nonce = given[:PUBLIC_BYTES]
            signature = given[PUBLIC_BYTES:]
            if not hmac.compare_digest(signature, _signature(token, key_id, nonce)):
                raise BadExchange
            shared = private.exchange(X25519PublicKey.from_public_bytes(nonce))
            self._cipher = _cipher(token, key_id, nonce, shared)
        except ValueError:
            raise BadExchange from None
        self._public = private.public_key().public_bytes_raw()

    def seal(self, secret: bytes | None) -> bytes:
        return self._public + self._cipher.encrypt(ONLY_NONCE, secret or GONE, None)


def _signature(token: str, key_id: str, nonce: bytes) -> bytes:
    return hmac.digest(token.encode(), b"sandgate key question 1" + nonce + key_id.encode(), "sha256")


def _cipher(token: str, key_id: str, nonce: bytes, shared: bytes) -> AESGCM:
    return AESGCM(hmac.digest(token.encode(), b"sandgate key answer 1" + shared + nonce + key_id.encode(), "sha256"))
