"""Ed25519 signatures on C2SP signed notes and checkpoints, and on JSON documents. This module needs no server."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

ED25519 = b"\1"  # the byte that names the algorithm in a verifier key
KEY_ID_BYTES = 4
BASE64 = "[A-Za-z0-9+/]+=*"
# A checkpoint may have other text around it, in a file or a message. Mail can drop its blank line.
CHECKPOINT = re.compile(rf"(\S+)\n(0|[1-9]\d{{0,17}})\n([A-Za-z0-9+/]{{43}}=)\n+((?:— \S+ {BASE64}(?:\n|$))+)")


class Unverified(Exception):
    """A signature or a proof doesn't hold. The message says which."""


class RepeatedName(ValueError):
    """A JSON object has two fields of one name."""


@dataclass(frozen=True)
class Head:
    """What a checkpoint vouches for: a tree's number of leaves, and its root hash."""

    size: int
    root: bytes


@dataclass(frozen=True)
class Verifier:
    """A public key with its name. Its text form is the verifier key of C2SP's signed notes."""

    name: str
    public: bytes

    @classmethod
    def parse(cls, text: str) -> "Verifier":
        if match := re.fullmatch(r"([^\s+]+)\+[0-9a-f]{8}\+([A-Za-z0-9+/]{44})", text.strip()):
            verifier = cls(match[1], base64.b64decode(match[2])[1:])
            if str(verifier) == match[0]:
                return verifier
        raise Unverified("That is not a verifier key. One looks like NAME+1a2b3c4d+BASE64.")

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{to_base64(ED25519 + self.public)}"

    @property
    def key_id(self) -> bytes:
        return hashlib.sha256(f"{self.name}\n".encode() + ED25519 + self.public).digest()[:KEY_ID_BYTES]

    def check_note(self, text: str, signature_lines: str) -> None:
        for line in signature_lines.splitlines():
            _, name, encoded = line.split(" ")
            key_id_and_signature = from_base64(encoded)
            if name == self.name and key_id_and_signature.startswith(self.key_id):
                self._check(key_id_and_signature[KEY_ID_BYTES:], text.encode())
                return
        raise Unverified("It was signed with another key.")

    def open_checkpoint(self, note: str) -> Head:
        """Check the checkpoint's signature, and return what it vouches for."""
        match = find_checkpoint(note)
        if not match:
            raise Unverified("That is not a checkpoint: one has a name, a number, a hash and a signature line.")
        origin, size, root, signature_lines = match.groups()
        self.check_note(f"{origin}\n{size}\n{root}\n", signature_lines)
        return Head(int(size), from_base64(root))

    def check_document(self, document: dict[str, Any]) -> None:
        if document.get("key") != str(self):
            raise Unverified("It was signed with another key.")
        self._check(from_base64(str(document.get("signature"))), _signed_bytes(document))

    def _check(self, signature: bytes, message: bytes) -> None:
        try:
            Ed25519PublicKey.from_public_bytes(self.public).verify(signature, message)
        except InvalidSignature:
            raise Unverified("Its signature doesn't match, so it was changed.") from None


class Signer:
    def __init__(self, seed: bytes) -> None:
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        public = self._private.public_key().public_bytes_raw()
        # The name comes from the key, and not from the installation's address, which can change.
        self.verifier = Verifier(f"sandgate/audit/{hashlib.sha256(public).hexdigest()[:16]}", public)

    def checkpoint(self, head: Head) -> str:
        name = self.verifier.name
        text = f"{name}\n{head.size}\n{to_base64(head.root)}\n"
        signature = to_base64(self.verifier.key_id + self._private.sign(text.encode()))
        return f"{text}\n— {name} {signature}\n"

    def document(self, fields: dict[str, Any]) -> dict[str, Any]:
        document = {**fields, "key": str(self.verifier)}
        return {**document, "signature": to_base64(self._private.sign(_signed_bytes(document)))}


def find_checkpoint(text: str) -> re.Match[str] | None:
    lines = [line.strip() for line in text.lstrip("\ufeff").splitlines()]
    return CHECKPOINT.search("\n".join(lines))


def canonical_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def parse_json(text: str | bytes) -> Any:
    """Refuse a name that comes twice: we would check its last value, and another reader might show its first."""
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise RepeatedName
    return fields


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise Unverified("Some of its base64 is damaged.") from None


def _signed_bytes(document: dict[str, Any]) -> bytes:
    """Return what a document's signature covers. It can't pass for a note, which ends with a line break."""
    return canonical_json({name: value for name, value in document.items() if name != "signature"})
