"""Turning a text file that a person brought into text."""

from typing import NamedTuple

import charset_normalizer

# What editors and spreadsheets save, with the most usual first
ENCODINGS = {
    "utf_8": "UTF-8",
    "cp1252": "Windows, Western European",
    "cp1250": "Windows, Central European",
    "mac_roman": "Mac, Western European",
    "cp850": "MS-DOS, Western European",
    "cp1251": "Windows, Cyrillic",
    "cp1254": "Windows, Turkish",
    "cp1257": "Windows, Baltic",
    "cp1253": "Windows, Greek",
    "cp1255": "Windows, Hebrew",
    "cp1256": "Windows, Arabic",
    "cp1258": "Windows, Vietnamese",
    "cp874": "Windows, Thai",
    "cp932": "Shift JIS, Japanese",
    "euc_jp": "EUC-JP, Japanese",
    "gb18030": "GB 18030, simplified Chinese",
    "cp950": "Big5, traditional Chinese",
    "cp949": "EUC-KR, Korean",
    "cp437": "MS-DOS, United States",
    "cp852": "MS-DOS, Central European",
    "cp857": "MS-DOS, Turkish",
    "cp866": "MS-DOS, Cyrillic",
    "mac_latin2": "Mac, Central European",
    "mac_cyrillic": "Mac, Cyrillic",
    "iso8859_2": "ISO 8859-2, Central European",
    "iso8859_15": "ISO 8859-15, Western European",
    "koi8_r": "KOI8-R, Cyrillic",
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16, little-endian",
    "utf_16_be": "UTF-16, big-endian",
    "utf_32": "UTF-32",
}


class Guess(NamedTuple):
    encoding: str
    text: str
    is_certain: bool  # the file has a byte order mark, or is UTF-8, which other text hardly ever is by chance


def guess_encoding(content: bytes) -> Guess | None:
    """Return the most likely reading of the file, or None if it doesn't look like text."""
    # The default threshold is for prose. It takes a table's many separators and codes for a sign of a wrong encoding.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=list(ENCODINGS), threshold=1.0, preemptive_behaviour=False
    )
    # The library ranks by how much a reading looks like one language, so it marks down UTF-8 with names from several.
    best = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if best is None:
        return None
    return Guess(best.encoding, str(best), is_certain=best.bom or best.encoding == "utf_8")


def text_of(content: bytes) -> str:
    """Return the file's text, which is empty if it has none."""
    guess = guess_encoding(content)
    return guess.text if guess else ""
