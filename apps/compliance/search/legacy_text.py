"""Reading text that is not in UTF-8. A guess at its encoding could miss a value, so each that may apply is tried."""

import functools
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from apps.compliance.search.folding import plain

# For each script, its codecs with their names. The commonest come first, since a hit names the first that has it.
LATIN_CODECS = {
    "cp1252": "Windows-1252",
    "cp1250": "Windows-1250",
    "cp1254": "Windows-1254",
    "cp1257": "Windows-1257",
    "cp1258": "Windows-1258",
    **{f"iso8859_{part}": f"ISO 8859-{part}" for part in (15, 2, 3, 4, 10, 13, 14, 16)},
    **{f"cp{page}": f"DOS {page}" for page in (850, 437, 852, 857, 775, 860, 865)},
    "mac_roman": "Mac Roman",
    "mac_latin2": "Mac Central European",
    "mac_turkish": "Mac Turkish",
}
OTHER_CODECS = {
    "Cyrillic": {
        "cp1251": "Windows-1251",
        "koi8_u": "KOI8",
        "cp866": "DOS 866",
        "cp855": "DOS 855",
        "iso8859_5": "ISO 8859-5",
        "mac_cyrillic": "Mac Cyrillic",
    },
    "Greek": {"cp1253": "Windows-1253", "iso8859_7": "ISO 8859-7", "cp737": "DOS 737", "mac_greek": "Mac Greek"},
    "Hebrew": {"cp1255": "Windows-1255", "cp862": "DOS 862"},
    "Arabic": {"cp1256": "Windows-1256", "iso8859_6": "ISO 8859-6", "cp720": "DOS 720"},
    "Thai": {"cp874": "Windows-874"},
}
MULTIBYTE_CODECS = {"cp932": "Shift JIS", "gb18030": "GB18030", "cp950": "Big5", "euc_jp": "EUC-JP", "cp949": "EUC-KR"}
CODEC_NAMES = {
    codec: name for names in (LATIN_CODECS, *OTHER_CODECS.values(), MULTIBYTE_CODECS) for codec, name in names.items()
}
EAST_ASIAN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
CONTROLS = bytes([*range(1, 9), *range(14, 27), *range(28, 32)])
IS_NOT_CONTROL = bytes(byte != 0 and byte not in CONTROLS for byte in range(256))
# Three digits or Latin letters in full width, in Shift JIS and in the others
FULL_WIDTH = [re.compile(rb"%s[\x4f-\xfa]" % lead * 3) for lead in (rb"\x82", rb"\xa2", rb"\xa3")]
CONTROL_FREE = b"\1" * 96  # random bytes seldom have this many in a row without a control, unlike text
# This table translates each byte to its class: "a" for a letter in ASCII, "h" for a high byte, or a space.
BYTE_CLASSES = bytes(ord("a" if chr(byte).isalpha() else " ") for byte in range(128)) + b"h" * 128
ORDINARY = (string.ascii_letters + string.digits + " \t\r\n\0.,;:@+-\"'").encode()
# What a wrong codec makes of a word: a sign among its letters, or a capital that is not its first letter
ODD_WORD = regex.compile(
    r"\p{L}[[\p{S}\p{C}\p{No}]--[\0-\x7f\xad\xb4]]+\p{L}|\p{Ll}[\p{Lu}--A-Z]|\p{L}[\p{Lu}--A-Z]\p{Ll}", regex.V1
)


class Transcoded(NamedTuple):
    name: str  # of the encoding, for people
    data: bytes
    codec: str  # that `data` is in now: UTF-8, or one with a byte for each character


class LegacyEncodings:
    """The encodings in which some values may be hidden from a search in UTF-8."""

    def __init__(self, values: Sequence[str], *, has_names: bool) -> None:
        text = "".join(values)
        # Any value may have a dash or a space that is not ASCII, but only one with letters needs more codecs.
        self._has_letters = has_names or not text.isascii()
        self._latin = list(LATIN_CODECS) if self._has_letters else ["cp1252", "cp850", "mac_roman"]
        self._others: list[str] = []
        for script, script_codecs in OTHER_CODECS.items():
            if (has_names and script in ("Cyrillic", "Greek")) or regex.search(rf"\p{{{script}}}", text):
                self._others += script_codecs
        self._has_east_asian = bool(EAST_ASIAN.search(text))

    def in_binary(self, data: bytes, *, is_decoded: bool) -> Iterator[Transcoded]:
        """Read binary data as Windows text, the commonest. What was decoded is mostly noise, and not worth that."""
        if self._has_letters and not is_decoded:
            yield Transcoded(CODEC_NAMES["cp1252"], data, "cp1252")
        # Text may still be among it, as in a command's output, or in base64 beside what only looked like it.
        is_not_control = data.translate(IS_NOT_CONTROL) + b"\0"
        runs = []
        end = 0
        while (start := is_not_control.find(CONTROL_FREE, end)) >= 0:
            end = is_not_control.find(0, start)
            runs.append(data[start:end])
        if text := b"\0".join(run for run in runs if looks_like_words(run)):
            yield from self.in_text(text)

    def in_text(self, data: bytes) -> Iterator[Transcoded]:
        """Read the lines that are not UTF-8 under each codec."""
        lines = _legacy_lines(data)
        classes = lines.translate(BYTE_CLASSES)
        yield from _distinct(_latin_lines(lines) if b"hhhh" in classes else lines, self._latin)
        if b"hhh" in classes:
            yield from _distinct(lines, self._others)
        if self._has_east_asian or any(pattern.search(lines) for pattern in FULL_WIDTH):
            for codec, name in MULTIBYTE_CODECS.items():
                yield Transcoded(name, lines.decode(codec, errors="replace").encode(), "utf-8")


def is_plausible(written: str, line: str) -> bool:
    """Return whether a hit that is not the value to the letter can be trusted to have been read with its own codec."""
    if ODD_WORD.search(written):
        return False
    words = [word for word in line.split() if not word.isascii()]
    odd_words = sum(bool(ODD_WORD.search(word)) for word in words)
    return not odd_words or 2 * odd_words < len(words)


def in_each_codec(secrets: Iterable[bytes]) -> set[bytes]:
    """Return the legacy forms of the secrets, whose ASCII parts a reading in UTF-8 would otherwise show."""
    forms = set()
    for secret in secrets:
        if not secret.isascii() and is_utf8(secret):
            for codec in CODEC_NAMES:
                encoded = secret.decode().encode(codec, errors="ignore")
                if encoded.decode(codec, errors="replace") == secret.decode():
                    forms.add(encoded)
    return forms


def is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def is_binary(data: bytes) -> bool:
    """In random bytes, a tenth are controls. Text has next to none."""
    controls = len(data) - len(data.translate(None, CONTROLS))
    return controls > 2 + len(data) // 100


def looks_like_words(data: bytes) -> bool:
    """Text is mostly in ASCII, or has separators between its words. Random bytes are neither."""
    classes = data.translate(BYTE_CLASSES)
    separators = len(data) - len(data.translate(None, b" \n,;"))
    return len(data) > 5 and (3 * classes.count(b"h") < len(data) or 20 * separators > len(data))


def is_short_text(data: bytes) -> bool:
    """Tell text from what a path or a long name gives if it is decoded as base64. That is the commoner by far.

    Latin text is mostly ordinary characters. In other scripts, words have no ASCII letter and stand apart.
    """
    classes = data.translate(BYTE_CLASSES)
    if b"ah" in classes or b"ha" in classes:
        return 4 * len(data.translate(None, ORDINARY)) <= len(data)
    return b" " in data and len(data.translate(None, ORDINARY)) == classes.count(b"h")


def _legacy_lines(data: bytes) -> bytes:
    """Return the lines that are not UTF-8, with their neighbours, since a name may be wrapped."""
    lines = data.splitlines(keepends=True)
    wanted: set[int] = set()
    for index, line in enumerate(lines):
        if not is_utf8(line):
            wanted.update((index - 1, index, index + 1))
    return _join(lines, wanted)


def _latin_lines(data: bytes) -> bytes:
    """Leave out the lines that are in another script, whose words have no letter in ASCII."""
    lines = data.splitlines(keepends=True)
    wanted = set()
    for index, line in enumerate(lines):
        classes = line.translate(BYTE_CLASSES)
        if b"hhhh" not in classes or b"ah" in classes or b"ha" in classes:
            wanted.add(index)
    return _join(lines, wanted)


def _join(lines: list[bytes], indexes: set[int]) -> bytes:
    """Join some of the lines, with a zero byte where others are left out."""
    kept = [index for index in sorted(indexes) if 0 <= index < len(lines)]
    return b"".join(lines[index] if index - 1 in indexes else b"\0" + lines[index] for index in kept)


def _distinct(data: bytes, candidates: Sequence[str]) -> Iterator[Transcoded]:
    """Yield the data under each codec that reads it differently from those before."""
    high_bytes = bytes(byte for byte in range(128, 256) if byte in data)
    seen = {""}
    for codec in candidates:
        reading = high_bytes.decode("latin-1").translate(_meanings_in(codec))
        if reading not in seen:
            seen.add(reading)
            yield Transcoded(CODEC_NAMES[codec], data, codec)


@functools.cache
def _meanings_in(codec: str) -> str:
    """Return what each byte means. A sign that has no plain form is in no name, so it doesn't matter which it is."""
    chars = bytes(range(256)).decode(codec, errors="replace")
    return "".join(char if char.isalpha() or plain(char).isascii() else "\ufffd" for char in chars)
