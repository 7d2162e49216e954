"""Telling a token that a service generated from text that a person could have written."""

import re

MIN_LENGTH = 16
MIN_RANDOM_CHARACTERS = 8
_TOKEN = re.compile(r"[A-Za-z0-9_.+/=~:-]+")
_PIECE = re.compile(r"[A-Za-z0-9]+")
# A word, or several in camel case, or capitals. A number may follow, or stand alone.
_WORDS = re.compile(r"(?:[a-z]{0,20}(?:[A-Z][a-z]{2,19})*|[A-Z]{1,20})[0-9]{0,20}")
# What follows one of these can be short enough to look like words by chance.
_KNOWN_PREFIXES = ("glpat-", "github_pat_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_")


def looks_like_token(value: str) -> bool:
    """Return whether the value is one long word that is partly random, so that masking it can't hide ordinary text."""
    if len(value) < MIN_LENGTH or not _TOKEN.fullmatch(value):
        return False
    if value.startswith(_KNOWN_PREFIXES):
        return True
    random_pieces = [piece for piece in _PIECE.findall(value) if not _WORDS.fullmatch(piece)]
    return sum(map(len, random_pieces)) >= MIN_RANDOM_CHARACTERS
