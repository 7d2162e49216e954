# ruff: noqa: RUF001
"""Patterns for one word in plain form (see `folding`): with and without its accents, and in another alphabet."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence

import regex
from anyascii import anyascii

from apps.compliance.search.folding import plain

Table = Mapping[str, Sequence[str]]  # for one letter or a few, the patterns of what may stand in their place

# Beside anyascii's, the spellings of passports and of English, German, French and Slavic texts
CYRILLIC = {
    "а": "", "б": "", "в": "w ff", "г": "h", "д": "", "е": "ye ie je", "ё": "yo jo io", "ж": "j z sh", "з": "",
    "и": "y", "й": "i j", "к": "c", "л": "", "м": "", "н": "", "о": "", "п": "", "р": "", "с": "ss", "т": "",
    "у": "ou", "ф": "ph", "х": "h ch", "ц": "c tz z tc", "ч": "c tch tsch cz", "ш": "s sch ch sz",
    "щ": "sch sht sc schtsch", "ы": "i", "э": "", "ю": "iu ju iou", "я": "ia ja", "і": "", "ї": "yi ji",
    "є": "ye ie je e", "ґ": "", "ў": "u w", "ј": "", "љ": "lj", "њ": "nj", "ђ": "dj d", "ћ": "c ch", "џ": "dz dzh",
    "ий": "y i", "ый": "y i", "ій": "y i", "ия": "ia", "ія": "ia", "кс": "x", "дж": "j", "ье": "ie", "ьи": "yi",
}  # fmt: skip
GREEK = {
    "α": "", "β": "b", "γ": "y", "δ": "dh", "ε": "", "ζ": "", "η": "e", "θ": "", "ι": "j", "κ": "c", "λ": "",
    "μ": "", "ν": "", "ξ": "ks", "ο": "", "π": "", "ρ": "", "σ": "ss", "τ": "", "υ": "i u", "φ": "ph",
    "χ": "ch h kh", "ψ": "", "ω": "", "ου": "ou u", "αι": "e", "ει": "i", "οι": "i", "αυ": "av af",
    "ευ": "ev ef", "μπ": "b mb", "ντ": "d nd", "γκ": "g ng", "γγ": "ng", "γι": "y",
}  # fmt: skip
SILENT_SIGNS = {"ь": ["", "j"], "ъ": ["", "a"]}
ALPHABETS = {"Cyrillic": CYRILLIC, "Greek": GREEK}
TRANSLITERATED = regex.compile(r"[\p{Cyrillic}\p{Greek}\p{Armenian}\p{Georgian}]")
MAX_KEY_LETTERS = 7
MAX_ENTANGLED_LETTERS = 5  # the patterns for letters that can pair up in several ways grow exponentially

ACCENTS: Table = {
    "a": ["[aA]"], "o": ["[oO]"], "u": ["[uU]"], "d": ["[dD]"],
    "ae": ["A"], "aa": ["A"], "oe": ["O"], "ue": ["U"], "dj": ["D"],
    "A": ["[aA]e?"], "O": ["[oO]e?"], "U": ["[uU]e?"], "D": ["[dD]j?"],
}  # fmt: skip
# A vowel that may have been an umlaut, with or without its e. That of Bauer, Zoe, Michael or Manuela is none.
MAYBE_UMLAUT = re.compile(r"(?<![aeiouqAOU])([aou])e?(?=[b-df-hj-np-tv-z])(?!la?$)")
NO_UMLAUT = re.compile(r"^.[aou]e$|^[^e]*[aou][ëé][^e]*$")  # Zoe and Noël are not Zö and Nöl


def literal(text: str) -> str:
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda char: f"\\x{ord(char[0]):02x}", text)


def as_written(word: str, *, is_name: bool) -> str:
    """Return the pattern of the word in its own alphabet. Only in a name is Mueller the same as Muller."""
    letters = unicodedata.normalize("NFC", plain(word))
    if is_name and len(letters) > 3:
        letters = MAYBE_UMLAUT.sub(lambda vowel: vowel[1].upper(), letters)
    table = dict(ACCENTS)
    composed = unicodedata.normalize("NFC", word.lower())
    if "å" in composed:
        table["A"] = ["[aA][ae]?"]
    if NO_UMLAUT.search(composed):
        table = {key: patterns for key, patterns in table.items() if key not in ("ae", "oe", "ue")}
    return _rewrite(letters, table)


def in_latin(word: str) -> str:
    letters = unicodedata.normalize("NFC", word.lower())
    letters = "".join(char if char in CYRILLIC else plain(char) for char in letters)
    return _rewrite(letters, _to_latin(), transliterate=True)


def from_latin(word: str, alphabet: str) -> str:
    return _rewrite(plain(word).lower(), _from_latin(alphabet))


def example_in(word: str, alphabet: str) -> str:
    """Return one way to write a Latin word in the alphabet."""
    usual = _usual_letters(alphabet)
    pairs = "|".join(sorted(usual, key=len, reverse=True))
    written = re.sub(pairs, lambda latin: usual[latin[0]], plain(word).lower())
    return re.sub("σ$", "ς", written).capitalize()


def latin_example(word: str) -> str:
    return anyascii(re.sub("[ьъЬЪ]", "", word).replace("ου", "ou").replace("ού", "ou"))


@functools.cache
def _to_latin() -> Table:
    table = {**ACCENTS, **SILENT_SIGNS}
    for alphabet in ALPHABETS.values():
        for letters, others in alphabet.items():
            table[letters] = [_rewrite(latin, ACCENTS) for latin in _latin_spellings(letters, others)]
    return table


@functools.cache
def _from_latin(alphabet: str) -> Table:
    table: dict[str, list[str]] = {}
    sign = "(?:ь|ъ)?" if alphabet == "Cyrillic" else ""
    for letters, others in ALPHABETS[alphabet].items():
        for latin in _latin_spellings(letters, others):
            table.setdefault(latin, []).append(plain(letters))
    return {latin: [either(options) + ("" if latin[-1] in "aeiouy" else sign)] for latin, options in table.items()}


@functools.cache
def _usual_letters(alphabet: str) -> dict[str, str]:
    usual: dict[str, str] = {}
    for letters in ALPHABETS[alphabet]:
        if len(letters) == 1 and letters not in "єїё":
            usual.setdefault(anyascii(letters), letters)
    for letters, others in ALPHABETS[alphabet].items():
        for latin in others.split():
            if len(latin) == 1:
                usual.setdefault(latin, letters)
    return usual


def _latin_spellings(letters: str, others: str) -> list[str]:
    usual = [anyascii(letters)] if len(letters) == 1 else []
    return list(dict.fromkeys([*usual, *others.split()]))


def either(patterns: Sequence[str]) -> str:
    unique = list(dict.fromkeys(patterns))
    return unique[0] if len(unique) == 1 else f"(?:{'|'.join(unique)})"


def _rewrite(letters: str, table: Table, *, transliterate: bool = False) -> str:
    """Return the pattern of every way to replace the letters by the table."""
    pattern = ""
    start = 0
    while start < len(letters):
        # A group ends where no key of the table reaches across.
        end = start + 1
        index = start
        while index < end:
            for length in range(2, MAX_KEY_LETTERS + 1):
                if index + length <= len(letters) and letters[index : index + length] in table:
                    end = max(end, index + length)
            index += 1
            if index - start >= MAX_ENTANGLED_LETTERS:
                break
        pattern += _rewrite_group(letters[start:end], table, transliterate)
        start = end
    return pattern


def _rewrite_group(letters: str, table: Table, transliterate: bool) -> str:
    if not letters:
        return ""
    first = table.get(letters[0]) or [_single_letter(letters[0], transliterate)]
    options = [either(first) + _rewrite_group(letters[1:], table, transliterate)]
    for length in range(2, len(letters) + 1):
        if letters[:length] in table:
            options.append(either(table[letters[:length]]) + _rewrite_group(letters[length:], table, transliterate))
    return either(options)


def _single_letter(letter: str, transliterate: bool) -> str:
    if transliterate and TRANSLITERATED.match(letter):
        return _rewrite(re.sub(r"\W", "", anyascii(letter).lower()), ACCENTS)
    # Korean syllables and voiced kana have a second form, in parts.
    return either([literal(letter), literal(unicodedata.normalize("NFD", letter))])
