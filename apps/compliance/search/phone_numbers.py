"""Telephone numbers in any national or international form.

A pattern finds the digits that all forms share. What is written before them then decides whose number it is.
"""

import re
from dataclasses import dataclass

import phonenumbers
from phonenumbers import PhoneNumber, PhoneNumberFormat, ValidationResult

from apps.compliance.search.folding import plain

WRITTEN_NUMBER = re.compile(r"(?:tel:)?\s*(\(?\+?[\d\s()./-]{7,30}?)\s*(?:(?:x|ext\.?|;ext=)\s*\d{1,6})?")
DATE_OR_ADDRESS = re.compile(r"\d\d?([./ -])\d\d?\1\d{4}|\d{4}([./ -])\d\d?\2\d\d?|\d{1,3}(?:\.\d{1,3}){3}|\d+\.\d+")
# An area code may have a field of its own, but the rest is in one. A drawing has decimals with spaces between them.
SEVERAL_NUMBERS = re.compile(r"[,;|\t]\D*(?:\d\D*){1,5}\Z|\.\d+[ ,]")
MIN_DIGITS = 8  # with fewer, a number that has no country code could as well be a customer's id
MAX_DIGITS = 15
EXIT_CODES = ("00", "011")  # what is dialled for the plus
PREFIX = re.compile(r"\(?(?:\+ ?)?\(?(?:\d[ ()./+-]{0,3}){0,8}\Z")
PREFIX_START = re.compile(r"\(?\+|\((?=\d)|(?<!\d)\d|\(\Z")
MAX_PREFIX_CHARS = 24


@dataclass(frozen=True)
class Phone:
    digits: str  # those that end every form
    prefixes: frozenset[str]  # the digits that may come before them within the country
    country_prefixes: frozenset[str]  # those that may follow a plus, if the country is known
    typed: str
    number: PhoneNumber | None = None

    def prefix_length(self, before: str, written: str) -> int | None:
        """Return how many characters of `before` belong to the number, or None if they make it another number."""
        before = "".join(char if len(plain(char)) != 1 else plain(char) for char in before[-MAX_PREFIX_CHARS:])
        if written.isdigit() and re.search(r"(?<!\d)0\.\Z", before):
            return None  # a fraction
        for start in PREFIX_START.finditer(before):
            prefix = before[start.start() :]
            if not PREFIX.match(prefix):
                continue
            digits = _digits(prefix)
            has_plus = prefix.lstrip("(").startswith("+")
            if self._is_own_prefix(digits, has_plus):
                return len(prefix) - int(prefix.startswith("(") and ")" not in prefix + written)
            has_country = (has_plus or digits.startswith("00")) and 0 < len(digits.strip("0")) <= 3
            if has_country or prefix == "+":
                return None  # another country's code
        if re.search(r"\d[.-]?\Z|(?<![\d:./-])\d{1,3} \(?\Z", before):
            return None
        is_too_plain = written.isdigit() and len(written) < MIN_DIGITS
        return None if is_too_plain else 0

    def examples(self) -> list[str]:
        if self.number is None:
            return [_digits(self.typed), "-".join(re.findall(r"\d+", self.typed)), self.digits, *self._abroad()]
        international = phonenumbers.format_number(self.number, PhoneNumberFormat.INTERNATIONAL)
        compact = phonenumbers.format_number(self.number, PhoneNumberFormat.E164)
        national = phonenumbers.format_number(self.number, PhoneNumberFormat.NATIONAL)
        return [international, compact, national, international.replace("+", "00"), compact.lstrip("+")]

    def _abroad(self) -> list[str]:
        """Return the number under one of the country codes that it could have."""
        for region in ("DE", "GB", "FR", "US", "ES", "IT", "DK", "RU"):
            number = _parse(self.typed, region)
            if number and phonenumbers.is_valid_number(number):
                return [phonenumbers.format_number(number, PhoneNumberFormat.INTERNATIONAL)]
        return []

    def _is_own_prefix(self, digits: str, has_plus: bool) -> bool:
        if has_plus:
            return self._is_own_country(digits)
        if digits in self.prefixes:
            return True
        for code in EXIT_CODES:
            if digits.startswith(code) and self._is_own_country(digits.removeprefix(code)):
                return True
        return self._is_own_country(digits, must_be_valid=True)

    def _is_own_country(self, digits: str, *, must_be_valid: bool = False) -> bool:
        if self.number:
            return digits in self.country_prefixes
        number = _parse(f"+{digits}{self.digits}")
        if number is None or (must_be_valid and not phonenumbers.is_valid_number(number)):
            return False
        return _parse(self.typed, _main_region(number)) == number


def phones_in(value: str) -> list[Phone]:
    """Return the telephone numbers that a value may be. Most values are none."""
    written = WRITTEN_NUMBER.fullmatch(plain(value))
    if not written or DATE_OR_ADDRESS.fullmatch(written[1]):
        return []
    typed = written[1]
    digits = _digits(typed)
    if "+" in typed or digits.startswith("00"):
        number = _parse("+" + digits.removeprefix("00"))
        if number:
            return _with_country(number, typed)
        if "+" not in typed:
            return []
    # Digits alone are an id, unless they are as long as a number with its area code.
    shortest = MIN_DIGITS
    if typed.isdigit():
        shortest += 1 if typed.startswith("0") else 2
    if not shortest <= len(digits) <= MAX_DIGITS:
        return []
    phones = [_without_country(typed)]
    # A spreadsheet drops the plus.
    number = _parse(f"+{digits}")
    if number and len(digits) > 10 and phonenumbers.is_valid_number(number):
        phones = _with_country(number, typed) + phones
    return phones


def is_other_data(written: str) -> bool:
    """Return whether a telephone number's digits are written as something else, such as a date or a row of a table."""
    if written.lstrip("(").startswith("+"):
        return False
    if SEVERAL_NUMBERS.search(written):
        return True
    return not written.startswith("0") and bool(DATE_OR_ADDRESS.fullmatch(written.removesuffix(".0")))


def how_written(written: str, value: str) -> str:
    digits = _digits(written)
    if digits == _digits(value) and ("+" in written) == ("+" in value):
        return "with other spacing"
    if "+" in written or digits.startswith(EXIT_CODES[0]):
        return "in international form"
    if written.removesuffix(".0").isdigit() and not digits.startswith("0"):
        return "as a plain number"
    return "in national form"


def _with_country(number: PhoneNumber, typed: str) -> list[Phone]:
    significant = phonenumbers.national_significant_number(number)
    digits = significant.lstrip("0")
    zeros = significant.removesuffix(digits)  # as in Italy, where they stay after the country code
    national = _digits(phonenumbers.format_number(number, PhoneNumberFormat.NATIONAL))
    region = _main_region(number)
    trunk = phonenumbers.ndd_prefix_for_region(region, True) or ""
    prefixes = {zeros, trunk + zeros}
    country_prefixes = frozenset(f"{number.country_code}{prefix}" for prefix in prefixes)
    phones = [Phone(digits, frozenset(prefixes), country_prefixes, typed, number)]
    if not national.endswith(digits):  # as for Argentina's mobiles
        phones.append(Phone(national.lstrip("0"), frozenset({"", trunk}), frozenset(), typed, number))
    return phones


def _without_country(typed: str) -> Phone:
    all_digits = _digits(typed)
    # Most countries dial 0 before an area code. Hungary dials 06, Russia 8 and North America 1.
    trunk = re.match(r"06(?=\d{9}$)|[18](?=\d{10}$)|0*", all_digits)
    prefix = trunk[0] if trunk else ""
    prefixes = {"", "0", prefix} if prefix else {"", "0", "1"}
    return Phone(all_digits.removeprefix(prefix), frozenset(prefixes), frozenset(), typed)


def _parse(text: str, region: str | None = None) -> PhoneNumber | None:
    try:
        number = phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        return None
    reason = phonenumbers.is_possible_number_with_reason(number)
    return number if reason == ValidationResult.IS_POSSIBLE else None


def _main_region(number: PhoneNumber) -> str:
    return phonenumbers.region_code_for_country_code(number.country_code or 0)


def _digits(text: str) -> str:
    return re.sub(r"[^0-9]", "", plain(text))
