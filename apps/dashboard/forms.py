"""What the pages' forms share."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from django import forms

from apps.core.errors import NotFound, SandgateError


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


def same(values: Iterable[str]) -> list[tuple[str, str]]:
    """Choices whose labels are their values."""
    return [(str(value), str(value)) for value in values]
