"""Saying in words what a list of holders' ids is of. It needs only the ids, so it works once they are erased."""

from collections import Counter
from collections.abc import Iterable

from django.template.defaultfilters import pluralize
from django.utils.text import get_text_list

_NOUNS = {"run": "run", "file": "upload", "template": "template", "agent": "saved agent"}  # by an id's prefix
_TEXT = "text"  # in a record


def ids_in_words(holder_ids: Iterable[str]) -> str:
    """Return a count such as "2 runs and 1 saved agent"."""
    counts = Counter(_NOUNS.get(holder_id.rpartition("_")[0], _TEXT) for holder_id in holder_ids)
    nouns = [noun for noun in (*_NOUNS.values(), _TEXT) if counts[noun]]
    return str(get_text_list([f"{counts[noun]:,} {noun}{pluralize(counts[noun])}" for noun in nouns], "and"))
