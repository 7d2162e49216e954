"""Whether a hit stands alone, or what is beside it makes it part of another word, name, number or address."""

import re

import regex

from apps.compliance.search.escapes import fully_unescaped
from apps.compliance.search.folding import IGNORED
from apps.compliance.search.patterns import UNSPACED, Shape

LONGER_WORD = "part of a longer word"
NEAR_CHARS = 40
MIN_DISTINCT_CHARS = 7  # fewer turn up by chance in enough random bytes
CONTROL = re.compile("[\x01-\x08\x0e-\x1a\x1c-\x1f]")
NOISE = re.compile("[\x01-\x08\x0e-\x1a\x1c-\x1f\udc80-\udcff]")  # controls, and bytes that are not UTF-8
NOT_BASE64 = "[^A-Za-z0-9+/]"
RANDOM_CASE = re.compile(r"[a-z][A-Z0-9]|[0-9][a-zA-Z]|[A-Z]{2}[a-z]")
HYPHENS = "-\u2010\u2011"
CAPITALISED_BEFORE = regex.compile(r"(?r)\p{Lu}\p{Ll}+\Z")
CAPITALISED = regex.compile(r"\p{Lu}\p{Ll}")
# "id=AB12" is no escape of mail's, unlike a line's soft end or a character of UTF-8.
DOUBTFUL_ESCAPE = re.compile(r"=(?![\r\n?]|[C-E][0-9A-F]=[89AB]|[89AB][0-9A-F](?![0-9A-Z])|20(?!\d)|3D)")
SEPARATORS = re.compile(r"[\t-\r -~\u3000-\u3011\uff01-\uff1f]")  # ASCII, and East Asia's punctuation
REST_OF_MAILBOX = regex.compile(r"([\p{Latin}0-9._-]*)(?:\+[\w.+=-]*)?@[\p{L}0-9]")  # a +tag is the same mailbox
REST_OF_LIST = regex.compile(r"(?:, \p{Lu}\p{L}+)*,? (?:and|or|&|und|oder|et|ou) \p{Lu}")
LONGER_DOMAIN = re.compile(r"\.(?:com|net|org|(?!gz|xz|md|db|py|js)[a-z]{2})\b|-[a-z-]+\.(?:com|net|org|[a-z]{2})\b")


def why_not_whole(before: str, written: str, after: str, shape: Shape, form: str) -> str:
    """Return what the hit is a part of, in words, or "" if it stands alone."""
    before = before[-NEAR_CHARS:]
    after = after[:NEAR_CHARS]
    if len(written) < MIN_DISTINCT_CHARS and _is_noise(before, after, form):
        return "in binary data, perhaps by chance"
    if form == "base64" and NOISE.search(before[-6:]):
        before = ""  # what stood before the base64, decoded along with it
    if form == "base64" and NOISE.search(after[:6]):
        after = ""
    before = _as_read(DOUBTFUL_ESCAPE.sub(" ", before + written[0])[:-1])
    after = _as_read(DOUBTFUL_ESCAPE.sub(" ", after))
    if shape is Shape.PHONE:
        return "part of a longer number" if _continues_phone(before, written, after) else ""
    if shape is Shape.EMAIL_ADDRESS:
        return "part of a longer address" if _continues_address(before, after, form) else ""
    if _joins(before[-1:], written[0], shape) or _joins(written[-1], after[:1], shape, is_after=True):
        return "part of a longer number" if written.isdigit() else LONGER_WORD
    if shape is Shape.OTHER:
        return "part of a longer number" if _continues_number(before, written, after) else ""
    mailbox = None if re.search(r"[\s,;|]", written) else REST_OF_MAILBOX.match(after)
    if mailbox and (mailbox[1] or _continues_address(before, "", form)):
        return "part of a longer address"
    if _continues_name(before, written, after, shape):
        return "part of a longer name"
    if shape is Shape.NAME and _is_two_people(before, written, after):
        return "made of parts of two names"
    if shape is Shape.NAME and written.isalpha() and (written.istitle() or written.isupper()):
        return "written as one word"  # Martinek is not Martin Ek
    if shape is Shape.NAME and written.isalpha() and written.islower() and not mailbox:
        return "written as one word"  # nor is markdown Mark Down
    return ""


def is_in_list_of_names(written: str, after: str) -> bool:
    """Return whether a name, with its first name first, is rather two people, as in "Ann, Lee and Bob"."""
    return bool(re.search(r"\w, \w", written) and REST_OF_LIST.match(after))


def may_be_misread(before: str, written: str, after: str) -> bool:
    """Return whether a hit in a guessed encoding may be chance. Almost any four bytes are two Chinese characters."""
    if len(written) > 2 or not UNSPACED.match(written):
        return False
    return any(neighbour and not SEPARATORS.match(neighbour) for neighbour in (before[-1:], after[:1]))


def _is_noise(before: str, after: str, form: str) -> bool:
    """A database's page has controls too, but few high bytes. Text in another script has no controls."""
    near = before[-12:] + after[:12]
    if form == "base64":  # most of what looks like it decodes to random bytes
        return bool(NOISE.search(near))
    if len(RANDOM_CASE.findall(_token_around(before, after))) >= 6:  # the letters of base64 itself
        return True
    high_bytes = sum(not char.isascii() for char in near)
    return high_bytes >= 3 and bool(CONTROL.search(before + after))


def _token_around(before: str, after: str) -> str:
    return re.split(NOT_BASE64, before)[-1] + re.split(NOT_BASE64, after)[0]


def _as_read(text: str) -> str:
    """Return the text without its escapes and invisible characters, so that "%20" is a space and "%C3%A9" a letter."""
    text = fully_unescaped(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")
    return text if text.isascii() else IGNORED.sub("", text)


def _joins(left: str, right: str, shape: Shape, *, is_after: bool = False) -> bool:
    """Return whether two characters, of which one is the hit's, are in the same word."""
    neighbour = right if is_after else left
    if "\udc80" <= neighbour <= "\udcff":
        # In legacy text, this is likely an accented letter, as in Ren\xe9e.
        return shape is not Shape.OTHER and "\udcc0" <= neighbour <= "\udcff"
    if not _is_word_char(left) or not _is_word_char(right) or UNSPACED.match(left) or UNSPACED.match(right):
        return False
    if shape is Shape.NAME:
        # A full name is still one in invoiceZoeMueller2024.pdf.
        return not neighbour.isdigit() and not (left.islower() and right.isupper())
    return True


def _is_word_char(char: str) -> bool:
    return bool(regex.match(r"[\p{L}\p{M}\p{Nd}]", char))


def _continues_phone(before: str, written: str, after: str) -> bool:
    if re.match(r"\d|[.-]\d", after):
        return True
    is_in_hex = re.search(r"[0-9a-f]{3}[a-f]\Z", before) or re.match(r"[a-f][0-9a-f]{3}", after)
    return written.isdigit() and bool(is_in_hex)


def _continues_address(before: str, after: str, form: str) -> bool:
    # In a form's data, a plus is a space.
    joiners = "._-" if form == "escaped" else "._+-"
    if re.search(rf"[^\W_][{joiners}]?\Z", before, re.ASCII) or regex.search(r"\p{Latin}\Z", before):
        return True
    return bool(regex.match(r"[\p{Latin}0-9]", after) or LONGER_DOMAIN.match(after))


def _continues_number(before: str, written: str, after: str) -> bool:
    if written[0].isdigit() and re.search(r"(?:\d\.|\d-|\b[0-9a-f]{4,8}-)\Z", before):
        return True
    return written[-1].isdigit() and bool(re.match(r"[.-]\d|-[0-9a-f]{4}-", after))


def _continues_name(before: str, written: str, after: str, shape: Shape) -> bool:
    """Look for the rest of a name such as Müller-Lüdenscheid or O'Brien. In a file's name, a hyphen is a space."""
    if regex.search(r"\b[ODL]['\u2019]\Z", before) and shape is Shape.WORD:
        return True
    is_hyphen_before = before[-1:] in HYPHENS and before[-2:-1].isalpha()
    is_hyphen_after = after[:1] in HYPHENS and after[1:2].isalpha()
    if shape is Shape.NAME and not re.search(r"[\s,;]", written):
        is_double_name = CAPITALISED.match(after[1:]) or regex.match(r"-\p{L}+@", after)
        return is_hyphen_after and "-" not in written and bool(is_double_name)
    if written.isupper() or (shape is Shape.NAME and written.islower()):
        return is_hyphen_before or is_hyphen_after
    if is_hyphen_before and CAPITALISED_BEFORE.search(before[:-1]):
        return True
    return is_hyphen_after and bool(CAPITALISED.match(after[1:]))


def _is_two_people(before: str, written: str, after: str) -> bool:
    """Look for lists, such as "Anna Müller, Zoë Schmidt", and for the end of one row with the start of the next."""
    if "\n" in written and not re.search(r"[\"':=<]", written):
        if re.search(r"\S[\t,;]\Z", before) and re.match(r"[\t,;]\S", after):
            return True
        if regex.search(r"(?:^|\n)\p{Lu}\p{Ll}+, \Z", before) and regex.match(r", \p{Lu}\p{Ll}+\r?(?:\n|$)", after):
            return True
    if not re.search(r"[,;|/\t\n]", written) or ("\n" in written and not re.search(r"[,;:]", written)):
        return False
    has_word_before = before.endswith(" ") and CAPITALISED_BEFORE.search(before[:-1])
    return bool(has_word_before and after.startswith(" ") and CAPITALISED.match(after[1:]))
