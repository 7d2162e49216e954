"""What the pages' forms share."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

import pydantic
from django import forms

from apps.core.errors import NotFound, SandgateError
from apps.core.hosts import trimmed

MAX_LIST_ENTRIES = 10_000  # each list has a lower limit of its own, which is checked once it is parsed


class Form(forms.Form):
    @contextlib.contextmanager
    def showing_errors(self) -> Iterator[None]:
        """A service's refusal goes on the form, which is shown again with all that was typed."""
        try:
            yield
        except NotFound:
            raise
        except SandgateError as error:
            self.add_error(None, error.message)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            place, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
            self.add_error(None, f"{place}: {cause}.".removeprefix(": "))

    @property
    def status(self) -> int:
        return 400 if self.errors else 200

    def offer(self, name: str, choices: Iterable[tuple[str, str]]) -> None:
        field = self.fields[name]
        assert isinstance(field, forms.ChoiceField)
        field.choices = list(choices)


class Text(forms.CharField):
    """Browsers send line breaks as CRLF, which a shell would take as part of each command."""

    def __init__(self, *, rows: int = 3, code: bool = False, placeholder: str = "", **options: Any) -> None:
        attributes = {
            "rows": rows,
            "placeholder": placeholder,
            **({"class": "code", "spellcheck": "false"} if code else {}),
        }
        super().__init__(widget=forms.Textarea(attributes), **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class Day(forms.DateField):
    widget = forms.DateInput({"type": "date"})


class Dollars(forms.DecimalField):
    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, min_value=Decimal("0.01"), max_digits=11, decimal_places=2, **options)


class Lines(Text):
    """A list, one entry a line. `parse` cleans an entry or raises ValueError, and the error names the line."""

    def __init__(self, parse: Callable[[str], Any], *, commas: bool = False, **options: Any) -> None:
        super().__init__(**{"code": True, "required": False, "strip": False, **options})
        self._parse, self._commas = parse, commas
        self.comments: list[tuple[int, str, bool]] = []  # the index of its entry, its text, and whether it is beside it

    def clean(self, value: Any) -> list[Any]:
        text = super().clean(value)
        separators = "\r\n," if self._commas else "\r\n"
        if sum(map(text.count, separators)) > MAX_LIST_ENTRIES:
            raise forms.ValidationError(f"No list takes over {MAX_LIST_ENTRIES:,} entries.")
        entries: list[Any] = []
        self.comments = []
        for number, line in enumerate(re.split(r"[\r\n]", text), start=1):
            if trimmed(line).startswith("#"):
                self.comments.append((len(entries), trimmed(line)[1:], False))
                continue
            listed, _, comment = line.partition("#") if self._commas else (line, "", "")
            for entry in filter(None, map(trimmed, listed.split(",") if self._commas else [listed])):
                try:
                    entries.append(self.entry(entry, comment))
                except ValueError as error:
                    raise forms.ValidationError(f"Line {number}: {error}.") from error
            if trimmed(comment):
                self.comments.append((len(entries) - 1, comment, True))
        return entries

    def entry(self, text: str, comment: str) -> Any:
        return self._parse(text)


class Parsed(forms.CharField):
    """One value, cleaned by a function that raises ValueError."""

    def __init__(self, parse: Callable[[str], str], **options: Any) -> None:
        super().__init__(**options)
        self._parse = parse

    def clean(self, value: Any) -> str:
        try:
            return self._parse(text) if (text := super().clean(value)) else ""
        except ValueError as error:
            raise forms.ValidationError(f"{str(error)[:1].upper()}{str(error)[1:]}.") from error


def same(values: Iterable[str]) -> list[tuple[str, str]]:
    """Choices whose labels are their values."""
    return [(str(value), str(value)) for value in values]
