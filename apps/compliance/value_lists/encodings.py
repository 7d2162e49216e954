"""Asking which encoding a list was saved in. A list is too short for a guess to be trusted."""

import re

from apps.compliance.value_lists.questions import Answers, Option, Question, ask
from apps.core.errors import BadRequest
from apps.core.text import shorten
from apps.core.text_files import ENCODINGS, guess_encoding

CELL = re.compile(r'[^\r\n\t,;|"]+')
EXAMPLE_CELLS = 4


def read_text(content: bytes, answers: Answers) -> tuple[str, Question | None]:
    """Return the file's text and, if its encoding is a guess, the question that lets the officer pick another."""
    guess = guess_encoding(content)
    if guess and guess.is_certain and not _is_binary(guess.text):
        return guess.text, None
    texts = _texts_by_encoding(content, first=guess.encoding if guess else "")
    if not texts:
        raise BadRequest("The file is neither text nor a workbook.")
    options = [Option(encoding, ENCODINGS[encoding], _example(text)) for encoding, text in texts.items()]
    guessed = options[0].value
    # The guess isn't preselected, since the form would send it back as the officer's answer.
    default = guessed if len(options) == 1 else None
    question = ask(answers, "encoding", "Which of these reads right?", options, default=default)
    return texts[question.answer or guessed], question


def _texts_by_encoding(content: bytes, *, first: str) -> dict[str, str]:
    """Return each different way in which the file can be read."""
    texts: dict[str, str] = {}
    for encoding in sorted(ENCODINGS, key=lambda name: name != first):
        try:
            text = content.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError:
            continue
        if not _is_binary(text) and text not in texts.values():
            texts[encoding] = text
    return texts


def _is_binary(text: str) -> bool:
    """Some exports leave a few NULs after a value. Many of them mean that this reading is not text."""
    return text.count("\0") > len(text) / 10


def _example(text: str) -> str:
    """Return a few cells that show different letters outside ASCII, since only those depend on the encoding."""
    shown_letters: set[str] = set()
    cells = []
    for cell in CELL.findall(text):
        if cell.isascii():
            continue
        letters = {letter for letter in cell if not letter.isascii()}
        if not letters <= shown_letters:
            shown_letters |= letters
            cells.append(shorten(cell.strip(), 40))
        if len(cells) == EXAMPLE_CELLS:
            break
    return " · ".join(cells) or shorten(text, 40)
