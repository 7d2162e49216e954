"""Taking traced values out of text that outlives an erasure, since people do write "Request from NAME"."""

import contextlib
from collections.abc import Sequence

from apps.compliance.models import Trace
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Found
from apps.compliance.trace.request import MIN_VALUE_LENGTH
from apps.core.masking import Secrets
from apps.sealing.errors import KeyGone

MAX_REPLACEMENTS = 20


def without_traced_values(text: str, traces: Sequence[Trace]) -> str:
    values = []
    with contextlib.suppress(KeyGone):
        values = _traced_values(traces)
    if not values:
        return text
    matcher = Matcher(values, Secrets())
    # A search gives only each value's first hit, so another spelling of it takes another search.
    for _ in range(MAX_REPLACEMENTS):
        results = matcher.search("", [text.encode(errors="replace")])
        matches = [result.match for result in results if isinstance(result, Found) and result.match in text]
        if not matches:
            break
        text = text.replace(max(matches, key=len), "[…]")
    return text


def _traced_values(traces: Sequence[Trace]) -> list[str]:
    values = []
    for trace in traces:
        values += [value for value in trace.metadata.values() if len(value) >= MIN_VALUE_LENGTH]
    for trace in traces:
        values += trace.values
    return values
