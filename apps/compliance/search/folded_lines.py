"""Joining the lines that calendars, vCards and LDIF fold. They break a long line anywhere, and indent the rest."""

import re

from apps.compliance.search.excerpts import CUT

# Source code indents its lines too, so only text with a sign of these formats is unfolded.
SIGN = re.compile(rb"(?i)(?:begin|end):v(?:card|calendar|event|todo|journal)|(?<![\w-])dn:(?:: | [\w-]+=)")
ROUGH_SIGN = "(?:begin|end) v(?:card|calendar|event|todo|journal)| dn  "  # for the screen, which sees all text anyway
FOLD = re.compile(rb"\r?\n[ \t]")
ESCAPED_PUNCTUATION = re.compile(rb"\\(?=[,;])")


def unfolded(data: bytes) -> bytes | None:
    """Return the data with its folded lines joined, or None if it has none."""
    if not SIGN.search(data):
        return None
    joined = CUT.join(FOLD.sub(b"", part) for part in data.split(CUT))
    joined = ESCAPED_PUNCTUATION.sub(b"", joined)
    return joined if joined != data else None
