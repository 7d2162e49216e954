"""Covering known secrets with asterisks, in bytes and in streams. A mask is as long as what it covers."""

import base64
import json
import math
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, quote_plus

MIN_SECRET_BYTES = 8  # a shorter value would be found all over ordinary text
HOLD_STEP = 256  # how much a stream holds back is rounded up to this, so that it doesn't show a secret's length
WHITESPACE = (b"\n", b"\r", b" ", b"\t")


class Secrets:
    """A set of secrets to mask. A "form" is one way in which a secret can be spelled."""

    def __init__(self, values: Iterable[str] = (), *, verbatim: Iterable[bytes] = ()) -> None:
        """Find `values` also in their usual encodings, and `verbatim` as they are, however short."""
        forms = {form for value in values for form in _forms(value) if len(form) >= MIN_SECRET_BYTES}
        self.forms = frozenset(form for form in (*forms, *verbatim) if form)
        longest = max((len(form) for form in self.forms), default=0)
        # A stream holds back at most this many bytes.
        self.max_held_bytes = math.ceil(longest / HOLD_STEP) * HOLD_STEP
        # No secret contains these bytes, so a stream can be released up to any of them.
        self.separators = [byte for byte in WHITESPACE if not any(byte in form for form in self.forms)]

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
        for chunk in chunks:
            if masked := masker.feed(chunk):
                yield masked
        if rest := masker.flush():
            yield rest


class Masker:
    """The masking of one stream. It holds back the last, unfinished word, in case that turns out to start a secret.

    It holds that word whatever it is. If it held only what looks like a secret's start, the delay would let
    whoever writes the stream guess the secret a character at a time.
    """

    def __init__(self, secrets: Callable[[], Secrets]) -> None:
        self._secrets = secrets
        self._released = b""  # the end of what was released, so that a secret which began there is still found
        self.held = b""

    def feed(self, data: bytes, *, hold: bool = True) -> bytes:
        """Take the stream's next bytes, and return those that can be released, masked."""
        secrets = self._secrets()
        if not secrets.forms and not self.held:
            return data
        window = self._released + self.held + data
        start = len(self._released)
        cut = len(window)
        if hold:
            word_starts = [window.rfind(separator) + 1 for separator in secrets.separators]
            cut = max(start, len(window) - secrets.max_held_bytes, *word_starts)
        self._released = window[max(0, cut - secrets.max_held_bytes) : cut]
        self.held = window[cut:]
        return secrets.mask(window)[start:cut]

    def flush(self) -> bytes:
        return self.feed(b"", hold=False)


def _forms(value: str) -> Iterator[bytes]:
    """Yield the value as it is, and in the encodings of URLs, JSON, hex and base64."""
    raw = value.encode()
    if len(raw) < MIN_SECRET_BYTES:
        return
    escaped = json.dumps(value)[1:-1]
    spellings = (value, quote(value), quote(value, safe=""), quote_plus(value), escaped, escaped.replace("/", "\\/"))
    yield from (spelling.encode() for spelling in (*spellings, raw.hex()))
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw)
        # Inside longer data it can start at three offsets. Only the characters that it alone decides are fixed.
        for offset, first in enumerate((0, 2, 3)):
            yield encode(bytes(offset) + raw)[first : (offset + len(raw)) * 4 // 3]
