"""A body past a limit is refused before it has cost the web process much memory."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.core import json_bodies
from apps.core.errors import TooLarge
from tests.support.generated import examples
from tests.support.memory import Peak
from tests.support.oversized import BODIES

FEW_TIMES = 6
ANY_BODY_MB = 70  # parsing and checking as many entries as are allowed, if each of them is wrong


@pytest.mark.parametrize("name", BODIES)
def test_a_body_past_a_limit_costs_a_few_times_its_size(cast, server, name):
    body = BODIES[name](cast.project)
    caller = cast.admin.http if body.path.startswith(("/v1/", "/api/")) else cast.admin.web
    peak = Peak(server.pid("web"))
    reply = caller.post(body.path, content=body.content, headers={"Content-Type": body.content_type})
    assert peak.growth_mb() < FEW_TIMES * len(body.content) / 10**6 + ANY_BODY_MB
    assert reply.status_code in (400, 413)
    assert body.cause in reply.text


def entries(value):
    if not isinstance(value, dict | list):
        return 0
    inside = value.values() if isinstance(value, dict) else value
    return len(inside) + sum(map(entries, inside))


TEXT = st.text(alphabet='a ,[]{}:"\\\n')
VALUES = st.recursive(TEXT | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=12)


@examples(200)
@given(value=VALUES, indent=st.sampled_from([None, 1]))
def test_entries_are_counted_exactly_whatever_strings_hold(value, indent):
    document = {"a": value}
    raw = json.dumps(document, indent=indent).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_bodies, "MAX_ENTRIES", entries(document))
        assert json_bodies.parse_object(raw) == document
        patch.setattr(json_bodies, "MAX_ENTRIES", entries(document) - 1)
        with pytest.raises(TooLarge):
            json_bodies.parse_object(raw)
