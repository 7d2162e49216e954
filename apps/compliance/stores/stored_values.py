"""Searching what a row stores, without Sandgate's own bookkeeping.

A customer's number turns up by chance among sizes, counts, ids and digests, and a hit there could get the wrong run
erased.
"""

import re
from collections.abc import Iterator

from pydantic import BaseModel

from apps.compliance.search.results import Found, Result
from apps.compliance.search.searcher import Searcher
from apps.core.ids import ID_BODY

# An id, or a SHA-1 or SHA-256. Digits alone are a number, which is someone's data.
ID_OR_DIGEST = re.compile(rf"[a-z]+_{ID_BODY}|(sha256:)?(?!\d+$)([0-9a-f]{{40}}|[0-9a-f]{{64}})")
MIN_CHARS_IN_DIGEST = 8  # people's own ids and hashes look like ours, so a match this long counts


def search_value(searcher: Searcher, where: str, value: object) -> Iterator[Result]:
    texts = []
    ids_and_digests = []
    for text in texts_in(value):
        if ID_OR_DIGEST.fullmatch(text):
            ids_and_digests.append(text)
        else:
            texts.append(text)

    found = set()
    for result in searcher.text(where, "\n".join(texts)):
        if isinstance(result, Found):
            found.add((result.value_index, result.kind))
        yield result
    if not ids_and_digests:
        return
    for result in searcher.text(where, "\n".join(ids_and_digests)):
        if isinstance(result, Found):
            is_chance = len(result.match) < MIN_CHARS_IN_DIGEST
            is_repeat = (result.value_index, result.kind) in found
            if is_chance or is_repeat:
                continue
        yield result


def texts_in(value: object) -> Iterator[str]:
    """Yield the strings and numbers in a value. A dictionary's keys may be anyone's text, unlike a model's names."""
    if isinstance(value, BaseModel):
        for name, field_value in vars(value).items():
            is_own_number = isinstance(field_value, int | float) or name.endswith("counts")
            if not is_own_number:
                yield from texts_in(field_value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from texts_in(key)
            yield from texts_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)


def without_own_numbers(details: object) -> object:
    """Return an audit entry's details without their numbers. Only those in a tool's `arguments` came from someone."""
    if isinstance(details, dict):
        return {key: item if key == "arguments" else without_own_numbers(item) for key, item in details.items()}
    if isinstance(details, list):
        return [without_own_numbers(item) for item in details]
    return None if isinstance(details, int | float) else details
