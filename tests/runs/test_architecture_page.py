"""docs/architecture.md, against the code that it describes."""

import ast
import re
from pathlib import Path

import pytest

from apps.runs.states import EnvironmentMove, LinkMove, PlaceMove, RunMove, TurnMove

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs/architecture.md").read_text()
ARROW = re.compile(r"(\w+) --> (\w+): (\w+)( \*)?")


def drawn_moves(heading):
    """Each arrow as (from, to, move, raises the fence). One from a box or from `any` counts for each state in it."""
    diagram = re.search(rf"### {heading}\n.*?```mermaid\n(.*?)```", PAGE, re.DOTALL)[1]
    groups = {name: states_in(body) for name, body in re.findall(r"state (\w+) \{(.*?)\}", diagram, re.DOTALL)}
    groups["any"] = states_in(diagram) - {"any", *groups}
    return {
        (state, to_state, move, bool(star))
        for source, to_state, move, star in ARROW.findall(diagram)
        for state in groups.get(source, [source])
    }


def states_in(text):
    return {state for arrow in ARROW.findall(text) for state in arrow[:2]}


@pytest.mark.parametrize(
    ("heading", "table"),
    [
        ("A run", RunMove),
        ("Its turn", TurnMove),
        ("Its environment", EnvironmentMove),
        ("Its executor's link", LinkMove),
        ("Its place", PlaceMove),
    ],
)
def test_a_diagram_has_exactly_the_moves_of_its_table(heading, table):
    listed = {
        (str(state), str(move.value.to_state), move.name, move.value.raises_fence)
        for move in table
        for state in move.value.from_states
    }
    assert drawn_moves(heading) == listed


def is_defined(path, dotted_name):
    file = CHECKOUT / "apps" / path
    if not file.exists():
        return False
    scope = ast.parse(file.read_text())
    for name in filter(None, dotted_name.split(".")):
        scope = next((node for node in scope.body if getattr(node, "name", None) == name), None)
        if scope is None:
            return False
    return True


def test_every_file_and_function_that_it_names_exists():
    references = re.findall(r"`(\w+/[\w/]+\.py):?([\w.]*)`", PAGE)
    assert len(references) > 40
    assert [reference for reference in references if not is_defined(*reference)] == []
