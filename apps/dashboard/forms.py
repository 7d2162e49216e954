"""The base class and the fields that the pages' forms share."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pydantic
from django import forms

from apps.core.errors import NotFound, SandgateError
from apps.core.host_names import trimmed

MAX_LIST_ENTRIES = 10_000  # each list has a lower limit of its own, which is checked once it is parsed


class Form(forms.Form):
    @contextlib.contextmanager
    def showing_errors(self) -> Iterator[None]:
        """Put a refusal that the block raises on the form, so that the form is shown again with all that was typed."""
        try:
            yield
        except NotFound:
            raise
        except SandgateError as error:
            self.add_error(None, error.message)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(str(part) for part in problem["loc"])
            cause = problem["msg"].removeprefix("Value error, ")
            self.add_error(None, f"{place}: {cause}." if place else f"{cause}.")

    @property
    def status(self) -> int:
        return 400 if self.errors else 200

    def set_choices(self, name: str, choices: Iterable[tuple[str, str]]) -> None:
        field = self.fields[name]
        assert isinstance(field, forms.ChoiceField)
        field.choices = list(choices)


class Text(forms.CharField):
    """A text area. A browser's CRLF becomes LF, because a shell would take the CR as part of each command."""

    def __init__(self, *, rows: int = 3, code: bool = False, placeholder: str = "", **options: Any) -> None:
        attributes = {"rows": rows, "placeholder": placeholder}
        if code:
            attributes["class"] = "code"
            attributes["spellcheck"] = "false"
        super().__init__(widget=forms.Textarea(attributes), **options)

    def to_python(self, value: Any) -> str:
        text = super().to_python(value) or ""
        return text.replace("\r\n", "\n")


class Day(forms.DateField):
    widget = forms.DateInput({"type": "date"})


class Dollars(forms.DecimalField):
    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, min_value=Decimal("0.01"), max_digits=11, decimal_places=2, **options)


@dataclass(frozen=True)
class TypedComment:
    """A comment in a `Lines` field. It stands beside its entry, or else on a line above it."""

    entry_index: int
    text: str
    is_beside: bool


class Lines(Text):
    """A list with one entry a line. A line that starts with # is a comment.

    `parse` cleans an entry or raises ValueError, which the form shows with the line's number. With `commas`, a line
    can hold several entries, and can end in a comment.
    """

    def __init__(self, parse: Callable[[str], Any], *, commas: bool = False, **options: Any) -> None:
        defaults: dict[str, Any] = {"code": True, "required": False, "strip": False}
        super().__init__(**(defaults | options))
        self._parse = parse
        self._commas = commas
        self.comments: list[TypedComment] = []  # set by `clean`

    def clean(self, value: Any) -> list[Any]:
        text = super().clean(value)
        separators = "\r\n," if self._commas else "\r\n"
        if sum(text.count(separator) for separator in separators) > MAX_LIST_ENTRIES:
            raise forms.ValidationError(f"No list takes over {MAX_LIST_ENTRIES:,} entries.")
        entries: list[Any] = []
        self.comments = []
        for number, line in enumerate(re.split(r"[\r\n]", text), start=1):
            if trimmed(line).startswith("#"):
                self.comments.append(TypedComment(len(entries), trimmed(line)[1:], is_beside=False))
                continue
            typed_entries, comment = self._split_line(line)
            try:
                entries += [self.parse_entry(entry, comment) for entry in typed_entries]
            except ValueError as error:
                raise forms.ValidationError(f"Line {number}: {error}.") from error
            if trimmed(comment):
                self.comments.append(TypedComment(len(entries) - 1, comment, is_beside=True))
        return entries

    def parse_entry(self, text: str, comment: str) -> Any:
        return self._parse(text)

    def _split_line(self, line: str) -> tuple[list[str], str]:
        """Return the line's entries, and the comment at its end."""
        pieces = [line]
        comment = ""
        if self._commas:
            listed, _, comment = line.partition("#")
            pieces = listed.split(",")
        entries = [trimmed(piece) for piece in pieces]
        return [entry for entry in entries if entry], comment


class Parsed(forms.CharField):
    """One value, cleaned by a function that raises ValueError."""

    def __init__(self, parse: Callable[[str], str], **options: Any) -> None:
        super().__init__(**options)
        self._parse = parse

    def clean(self, value: Any) -> str:
        try:
            text = super().clean(value)
            return self._parse(text) if text else ""
        except ValueError as error:
            problem = str(error)
            raise forms.ValidationError(f"{problem[:1].upper()}{problem[1:]}.") from error


def as_choices(values: Iterable[str]) -> list[tuple[str, str]]:
    """Return choices whose labels are their values."""
    return [(str(value), str(value)) for value in values]
