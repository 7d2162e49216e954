"""What the officer is asked about a list."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Answers = Mapping[str, Any]  # by the questions' names, as a form sends them


class Option(NamedTuple):
    value: str
    label: str
    example: str = ""  # how the list reads with this answer


@dataclass(frozen=True)
class Question:
    name: str
    label: str
    options: list[Option]
    answer: str | None  # the trace can't start while it is None

    @property
    def answer_position(self) -> int:
        """Return the answer's position among the options, from 1, or 0 if there is no answer."""
        return [None, *(option.value for option in self.options)].index(self.answer)


def ask(answers: Answers, name: str, label: str, options: list[Option], *, default: str | None = None) -> Question:
    """Return the question, with the officer's answer if that is still among its options."""
    answer = answers.get(name)
    if answer not in [option.value for option in options]:
        answer = default
    return Question(name, label, options, answer)
