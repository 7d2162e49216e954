"""A form for a pydantic model of plain values, which does the checking."""

from enum import Enum
from typing import Any, Generic, TypeVar

import pydantic
from django import forms

from apps.core.hosts import trimmed
from apps.dashboard.forms import Form, same

M = TypeVar("M", bound=pydantic.BaseModel)


class ModelBackedForm(Form, Generic[M]):
    """A field that is left empty takes its default."""

    parsed: M

    def __init__(
        self, kind: type[M], data: Any, *, prefix: str, current: M | None = None, disabled: bool = False
    ) -> None:
        super().__init__(data, prefix=prefix, initial=current.model_dump(mode="json") if current else {})
        self._kind = kind
        for name, field in kind.model_fields.items():
            options: dict[str, Any] = {
                "label": field.title,
                "help_text": field.description,
                "required": field.is_required(),
                "disabled": disabled,
            }
            if isinstance(field.default, Enum):
                self.fields[name] = forms.ChoiceField(
                    choices=same(each.value for each in type(field.default)), **options
                )
            elif isinstance(field.default, bool):
                self.fields[name] = forms.BooleanField(**options)
            else:
                self.fields[name] = forms.CharField(max_length=200, **options)

    def clean(self) -> None:
        given = {name: text for name, value in self.cleaned_data.items() if (text := trimmed(str(value)))}
        try:
            self.parsed = self._kind.model_validate(given)
        except pydantic.ValidationError as error:
            for problem in error.errors():
                if (name := str(problem["loc"][0])) not in self.errors:
                    self.add_error(
                        name, problem["msg"].replace("Input should", "This should").partition(", unable")[0] + "."
                    )
