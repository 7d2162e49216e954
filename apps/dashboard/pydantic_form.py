"""A form that is built from a pydantic model of plain values. The model does the validation."""

from enum import Enum
from typing import Any, Generic, TypeVar

import pydantic
from django import forms
from pydantic.fields import FieldInfo

from apps.core.host_names import trimmed
from apps.dashboard.forms import Form, as_choices

M = TypeVar("M", bound=pydantic.BaseModel)


class PydanticForm(Form, Generic[M]):
    """A field that is left empty takes its default. Once the form is valid, `parsed` is the model's instance."""

    parsed: M

    def __init__(
        self, model: type[M], data: Any, *, prefix: str, current: M | None = None, disabled: bool = False
    ) -> None:
        initial = current.model_dump(mode="json") if current else {}
        super().__init__(data, prefix=prefix, initial=initial)
        self._model = model
        for name, field in model.model_fields.items():
            self.fields[name] = _form_field(field, disabled=disabled)

    def clean(self) -> None:
        filled = {}
        for name, value in self.cleaned_data.items():
            if text := trimmed(str(value)):
                filled[name] = text
        try:
            self.parsed = self._model.model_validate(filled)
        except pydantic.ValidationError as error:
            for problem in error.errors():
                name = str(problem["loc"][0])
                if name not in self.errors:
                    self.add_error(name, _reworded(problem["msg"]))


def _form_field(field: FieldInfo, *, disabled: bool) -> forms.Field:
    options: dict[str, Any] = {
        "label": field.title,
        "help_text": field.description,
        "required": field.is_required(),
        "disabled": disabled,
    }
    if isinstance(field.default, Enum):
        values = [member.value for member in type(field.default)]
        return forms.ChoiceField(choices=as_choices(values), **options)
    if isinstance(field.default, bool):
        return forms.BooleanField(**options)
    return forms.CharField(max_length=200, **options)


def _reworded(message: str) -> str:
    """Turn pydantic's "Input should be a valid integer, unable to parse ..." into "This should be a valid integer."."""
    demand, _, _ = message.partition(", unable")
    return demand.replace("Input should", "This should") + "."
