"""Settings for the tests that generate their input. Each run tries the same examples, so none is flaky."""

import os
import sys
from itertools import pairwise
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.internal.conjecture import providers

LONG_RUN = int(os.environ.get("FUZZ_EXAMPLES") or 0)

set_hypothesis_home_dir(Path(sys.prefix, "hypothesis"))  # for its caches
# It would mix in the literals of whichever modules are loaded, so any edit anywhere would change the examples.
providers._get_local_constants = lambda: providers._local_constants


def examples(count, *, cost=1, **options):
    """`FUZZ_EXAMPLES` raises the count. A test whose examples are `cost` times as slow gets that much fewer."""
    return settings(
        max_examples=max(count, LONG_RUN // cost),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
        phases=[Phase.explicit, Phase.generate, *[Phase.shrink] * (cost == 1)],
        **options,
    )


def soup(*tokens, most=20):
    """Text or bytes of a grammar's own pieces in any order, which gets further into a parser than noise does."""
    noise = st.text(max_size=3) if isinstance(tokens[0], str) else st.binary(max_size=3)
    piece = st.sampled_from([*tokens, *[None] * (len(tokens) // 8 + 1)]).flatmap(
        lambda token: noise if token is None else st.just(token)
    )
    return st.lists(piece, max_size=most).map(tokens[0][:0].join)


def spliced(valid, insertions):
    """A valid input, with one stretch of it replaced."""

    def splice(whole, at, length, insertion):
        at %= len(whole) + 1
        return whole[:at] + insertion + whole[at + length :]

    return st.builds(splice, valid, st.integers(0, 4000), st.integers(0, 6), insertions)


CUTS = st.lists(st.integers(0, 4000), max_size=12)


def cut(data, cuts):
    """The data in pieces, none of them empty."""
    return [data[start:end] for start, end in pairwise(sorted({0, len(data), *(at % (len(data) + 1) for at in cuts)}))]
