"""Covering known secrets with asterisks, in bytes and in streams. A mask is as long as what it covers."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, quote_plus

SHORTEST = 8  # a shorter value would be found all over ordinary text
HOLD_STEP = 256


class Secrets:
    def __init__(self, values: Iterable[str] = (), *, verbatim: Iterable[bytes] = ()) -> None:
        """`values` are also found in their usual encodings, and `verbatim` however short they are."""
        forms = {form for value in values for form in _forms(value) if len(form) >= SHORTEST}
        self.forms = frozenset(filter(None, (*forms, *verbatim)))
        self.reach = -(-max(map(len, self.forms), default=0) // HOLD_STEP) * HOLD_STEP
        self.breaks = [byte for byte in (b"\n", b"\r", b" ", b"\t") if not any(byte in form for form in self.forms)]

    def mask(self, data: bytes) -> bytes:
        masked = None
        for form in self.forms:
            start = data.find(form)
            while start >= 0:
                masked = masked or bytearray(data)
                masked[start : start + len(form)] = b"*" * len(form)
                start = data.find(form, start + 1)
        return data if masked is None else bytes(masked)

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="replace")).decode(errors="replace")

    def mask_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        masker = Masker(lambda: self)
        yield from filter(None, map(masker.feed, chunks))
        if rest := masker.flush():
            yield rest


class Masker:
    """Holds back the last, unfinished word of a stream, in case it turns out to start a secret.

    It holds that word whatever it is. If it held only what looks like a secret's start, the delay would let
    whoever writes the stream guess the secret a character at a time.
    """

    def __init__(self, secrets: Callable[[], Secrets]) -> None:
        self._secrets = secrets
        self._released = b""  # its end, so that a secret which began there is still found
        self.held = b""

    def feed(self, data: bytes, *, hold: bool = True) -> bytes:
        secrets = self._secrets()
        if not secrets.forms and not self.held:
            return data
        window, start = self._released + self.held + data, len(self._released)
        cut = len(window)
        if hold:
            cut = max(start, cut - secrets.reach, *(window.rfind(byte) + 1 for byte in secrets.breaks))
        self._released, self.held = window[max(0, cut - secrets.reach) : cut], window[cut:]
        return secrets.mask(window)[start:cut]

    def flush(self) -> bytes:
        return self.feed(b"", hold=False)


def _forms(value: str) -> Iterator[bytes]:
    raw = value.encode()
    if len(raw) < SHORTEST:
        return
    escaped = json.dumps(value)[1:-1]
    spellings = (value, quote(value), quote(value, safe=""), quote_plus(value), escaped, escaped.replace("/", "\\/"))
    yield from (spelling.encode() for spelling in (*spellings, raw.hex()))
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw)
        # Inside longer data it can start at three offsets. Only the characters that it alone decides are fixed.
        for offset, first in enumerate((0, 2, 3)):
            yield encode(bytes(offset) + raw)[first : (offset + len(raw)) * 4 // 3]
